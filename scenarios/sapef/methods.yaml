# SA-PEF: against EF, SAEF and CSER at top-1%. For top-10%, add --set compression.ratio=0.1.
extends: cifar10.yaml
sweep:
  axes:
    method:
      dense: {compression: none, train.schedule: {kind: constant, warmup: 0}}
      ratio 1: {compression.ratio: 1}
      sapef: {compression.feedback: sapef}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      ef_reset: {aggregator: ef_reset}
      cser: {aggregator: cser}
  seeds: [0, 1, 2, 3, 4]
