# DFL-AA (arXiv 2606.10774): the authors' EMNIST set-up at 50% loss. The other files here extend it.
duration: 1000
topology: {kind: erdos_renyi, nodes: 20, degree: 4}
channel: {kind: bernoulli, loss: 0.5}
nodes:
  period: {choice: [0.5, 1, 2]}
data:
  dataset: {kind: emnist, mean: 0.1736, std: 0.3248}
  partition: {kind: dirichlet, alpha: 0.1}
model: {kind: mlp, hidden: [256, 256], norm: layer, dropout: 0.1}
train: {optimizer: adam, lr: 0.001, steps: 3, batch_size: 64}
aggregator: {kind: dflaa, age: timestamp, estimate: per_aggregation}
eval: {every: 50}
