# What top-k costs in gossip, with and without loss, on Fashion-MNIST. `ratio 1` is the control.
duration: 150
topology: {kind: erdos_renyi, nodes: 20, degree: 4}
nodes:
  period: {choice: [0.5, 1, 2]}
data:
  dataset: fashion_mnist
  partition: {kind: dirichlet, alpha: 0.1}
model: {kind: mlp, hidden: [32]}
train: {optimizer: sgd, lr: 0.05, steps: 3, batch_size: 64}
compression: {kind: topk, ratio: 0.01}
eval: {every: 25}
sweep:
  axes:
    channel.loss: [0, 0.5]
    method:
      dense: {compression: none}
      ratio 1: {compression.ratio: 1}
      top-10% sapef: {compression.ratio: 0.1}
      top-1% sapef: {compression.feedback: sapef}
      top-1% saef: {compression.feedback: saef}
      top-1% ef: {compression.feedback: ef}
      top-1% sapef, leak: {compression.feedback.residual: leak}
  seeds: [0, 1, 2]
