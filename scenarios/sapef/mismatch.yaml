# SA-PEF: gradient mismatch under each method.
extends: methods.yaml
data:
  partition: {alpha: 0.1}
eval: {mismatch: true}
sweep:
  exclude:
    - {method: dense}
