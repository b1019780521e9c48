# DFL-AA: the drain of Push-Sum's weight under loss.
extends: emnist.yaml
sweep:
  axes:
    channel.loss: [0, 0.1, 0.3, 0.5]
    aggregator: [dflaa, push_sum, push_sum_scaled, robust_push_sum]
  seeds: [0, 1, 2]
