# SA-PEF: label skew of Dirichlet 0.1 and 0.5.
extends: cifar10.yaml
sweep:
  axes:
    method:
      dense: {compression: none}
      ratio 1: {compression.ratio: 1}
      sapef: {compression.feedback: sapef}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      cser: {aggregator: cser}
    data.partition.alpha: [0.1, 0.5]
  seeds: [0, 1, 2]
