# Ten nodes learn handwritten digits over links that lose 30% of their chunks. Nothing is downloaded.
seed: 0
duration: 60
topology: {kind: erdos_renyi, nodes: 10}
channel: {kind: bernoulli, loss: 0.3}
nodes:
  period: {uniform: [0.5, 2]}
data:
  dataset: digits
  partition: {kind: dirichlet, alpha: 0.5}
model: {kind: mlp, hidden: [64]}
train: {optimizer: sgd, lr: 0.2, steps: 3, batch_size: 32}
aggregator: dflaa
eval: {every: 5}
