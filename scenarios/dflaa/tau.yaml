# DFL-AA: sensitivity to the age discount.
extends: emnist.yaml
channel: {loss: 0.1}
sweep:
  axes:
    aggregator.tau: [1, 2, 3, 5, 10, 15, 20]
  seeds: [0, 1, 2]
