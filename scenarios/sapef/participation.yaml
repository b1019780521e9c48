# SA-PEF: 10% or 50% of the clients take part.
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
    server.participation: [0.1, 0.5]
  seeds: [0, 1, 2]
