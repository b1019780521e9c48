# DFL-AA: accuracy from 10% to 50% loss, in the paper's CIFAR-10 set-up.
extends: emnist.yaml
duration: 4000
data: {dataset: cifar10}
model: dflaa_cnn
train: {optimizer: sgd, lr: 0.01, momentum: 0.9, nesterov: true, weight_decay: 5e-4, clip: 1}
eval: {every: 200}
sweep:
  axes:
    channel.loss: [0.1, 0.2, 0.3, 0.4, 0.5]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
