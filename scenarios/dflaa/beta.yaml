# DFL-AA: sensitivity to the smoothing of q_hat.
extends: emnist.yaml
channel: {loss: 0.2}
sweep:
  axes:
    aggregator.beta: [0.01, 0.02, 0.05, 0.1, 0.2, 0.3]
  seeds: [0, 1, 2]
