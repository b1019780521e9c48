# Does Push-Sum's weight drain under loss, and what becomes of its accuracy?
extends: base.yaml
sweep:
  axes:
    channel.loss: [0, 0.1, 0.5]
    aggregator: [push_sum, push_sum_scaled, robust_push_sum]
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
  seeds: [0, 1, 2]
