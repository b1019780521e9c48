# DFL-AA: accuracy from no loss to 50%, in the authors' CIFAR-10 set-up.
extends: emnist.yaml
duration: 4000
data:
  dataset: {kind: cifar10, mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}
model: {kind: dflaa_cnn, skip: before_relu}
train: {optimizer: sgd, lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 5e-4, clip: 1}
eval: {every: 80}
sweep:
  axes:
    channel.loss: [0, 0.1, 0.2, 0.3, 0.5]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
