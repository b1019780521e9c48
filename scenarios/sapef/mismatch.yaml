# SA-PEF: gradient mismatch under each feedback.
extends: cifar10.yaml
eval: {mismatch: true}
sweep:
  axes:
    method:
      ratio 1: {compression.ratio: 1}
      sapef: {compression.feedback: sapef}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
  seeds: [0, 1, 2]
