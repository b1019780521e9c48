# DFL-AA: sensitivity to the age discount.
extends: emnist.yaml
sweep:
  axes:
    aggregator.tau: [1, 2, 5, 10, 20]
  seeds: [0, 1, 2]
