# SA-PEF: sensitivity to the step-ahead share, under both readings of the residual.
extends: cifar10.yaml
data:
  partition: {alpha: 0.1}
sweep:
  axes:
    compression.feedback.alpha: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
    compression.feedback.residual: [keep, leak]
    compression.ratio: [0.01, 1]
  exclude:
    - {compression.ratio: 1, compression.feedback.residual: leak}
    - {compression.ratio: 1, compression.feedback.alpha: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]}
  seeds: [0, 1, 2, 3, 4]
