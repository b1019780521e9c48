# SA-PEF: against EF, SAEF and CSER at top-1%. For top-10%, add --set compression.ratio=0.1.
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
  seeds: [0, 1, 2]
