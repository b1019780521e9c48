# SA-PEF: against SCAFCOM. The authors' server step of 3 is server.lr times train.lr times train.steps.
extends: cifar10.yaml
train:
  steps: 20
  momentum: 0
  schedule: {kind: constant, warmup: 0}
sweep:
  axes:
    method:
      dense: {compression: none}
      sapef: {compression.feedback: sapef, train.lr: 0.001}
      saef: {compression.feedback: saef, train.lr: 0.001}
      ef: {compression.feedback: ef, train.lr: 0.001}
      scafcom: {aggregator: scafcom, server.lr: 1.5}
  seeds: [0, 1, 2, 3, 4]
