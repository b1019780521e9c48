# The learning rate of each method in feedback.yaml, tuned on other seeds than it is tested on.
extends: feedback.yaml
data: {validation: 0.1}
eval: {every: 6, target: null}
sweep.axes.train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
sweep:
  exclude:
    - {method: [sapef, saef, ef, ef_reset, "cser, step 2"], train.lr: 0.4}
    - {method: [cser, "sapef, over all", "ef, over all", dense], train.lr: 0.025}
  select: {over: [train.lr], by: val_accuracy}
  seeds: [100, 101]
