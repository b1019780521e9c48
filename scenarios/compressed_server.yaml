# Top-1% uploads to a server under each feedback, on Fashion-MNIST. `ratio 1` is the control.
server: {clients: 100, participation: 0.1, rounds: 100}
data:
  dataset: fashion_mnist
  partition: {kind: dirichlet, alpha: 0.5}
model: {kind: mlp, hidden: [128]}
train: {optimizer: sgd, lr: 0.05, steps: 5, batch_size: 64}
compression: {kind: topk, ratio: 0.01}
eval: {every: 5, target: 0.75}
sweep:
  axes:
    method:
      dense: {compression: none}
      ratio 1: {compression.ratio: 1}
      sapef: {compression.feedback: sapef}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      sapef, leak: {compression.feedback.residual: leak}
      no feedback: {compression.feedback: none}
  seeds: [0, 1, 2]
