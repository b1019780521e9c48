# Does SA-PEF have less gradient mismatch?
extends: feedback.yaml
eval: {every: 60, target: null, mismatch: true}
sweep:
  exclude:
    - {method: ["cser, step 2", "sapef, over all", "ef, over all", dense]}
