# Does SA-PEF reach a target sooner than EF, SAEF and CSER?
extends: base.yaml
topology: null
duration: null
server: {clients: 100, participation: 0.1, rounds: 100}
channel: {loss: 0}
nodes: {period: 1}
data:
  partition: {alpha: 0.5}
model: {hidden: [128]}
train: {steps: 5}
compression: {kind: topk, ratio: 0.01}
eval: {every: 2, target: 0.75}
sweep:
  axes:
    method:
      sapef 0.85: {compression.feedback.alpha: 0.85}
      sapef 0.6: {compression.feedback.alpha: 0.6}
      sapef 0.9: {compression.feedback.alpha: 0.9}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      cser: {aggregator: cser}
      ratio 1: {compression.ratio: 1}
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
