# SA-PEF (arXiv 2601.20738): the authors' CIFAR-10 set-up with a server. The other files here extend it.
server: {clients: 100, participation: 0.1, rounds: 200}
data:
  dataset: {kind: cifar10, mean: 0, std: 1}
  partition: {kind: dirichlet, alpha: 0.5}
  augment: [crop, flip]
  validation: 0.2
model: resnet9
train:
  optimizer: sgd
  lr: 0.1
  steps: 5
  batch_size: 64
  momentum: 0.9
  weight_decay: 5e-4
  schedule: {kind: cosine, warmup: 5, final_lr: 0.003}
aggregator: {kind: fedavg, average: senders}
compression: {kind: topk, ratio: 0.01}
eval: {every: 5, target: 0.7}
