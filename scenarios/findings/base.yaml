# The set-up behind docs/findings.md, with a search over the learning rate. The other files here extend it.
duration: 150
topology: {kind: erdos_renyi, nodes: 20, degree: 4}
channel: {kind: bernoulli, loss: 0.5}
nodes:
  period: {choice: [0.5, 1, 2]}
data:
  dataset: fashion_mnist
  partition: {kind: dirichlet, alpha: 0.1}
  validation: 0.1
model: {kind: mlp, hidden: [32]}
train: {optimizer: sgd, steps: 3, batch_size: 64}
eval: {every: 50}
sweep:
  axes:
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
  select: {over: [train.lr], by: val_accuracy}
  seeds: [0, 1, 2, 3, 4]
