# DFL-AA's main table, at the authors' full model and duration. Their code scales Fashion-MNIST to [-1, 1],
# and gives the three periods to 6, 6 and 8 nodes.
extends: ../dflaa/emnist.yaml
nodes:
  period: [2, 0.5, 1, 2, 2, 1, 0.5, 0.5, 2, 1, 1, 2, 0.5, 2, 1, 0.5, 2, 2, 1, 0.5]
data: {dataset: fashion_mnist}
sweep:
  axes:
    channel.loss: [0.1, 0.5]
    aggregator: [dflaa, soft_dsgd, fixed_mix]
  seeds: [0, 1, 2]
