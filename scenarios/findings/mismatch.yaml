# Does SA-PEF have less gradient mismatch? That grows with the learning rate, so all methods share one.
extends: feedback.yaml
train: {lr: 0.1}
eval: {every: 20, mismatch: true}
sweep:
  axes:
    method:
      sapef 0.85: {compression.feedback.alpha: 0.85}
      sapef 0.6: {compression.feedback.alpha: 0.6}
      sapef 0.9: {compression.feedback.alpha: 0.9}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      cser: {aggregator: cser}
  select: null
