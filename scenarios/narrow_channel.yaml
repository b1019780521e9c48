# The quickest use that was found of one 250 kbit/s channel among 20 nodes, on Fashion-MNIST. See docs/findings.md.
# The ratio makes a message fill six slots, so that all but the fastest nodes can send at each step.
duration: 100
topology: {kind: erdos_renyi, nodes: 20, degree: 4}
medium: {kind: tdma, bandwidth: 250000}
channel: {kind: bernoulli, loss: 0.3, chunk_bytes: 200}
nodes:
  period: {choice: [0.5, 1, 2]}
data:
  dataset: fashion_mnist
  partition: {kind: dirichlet, alpha: 0.1}
model: {kind: mlp, hidden: [32]}
train: {optimizer: sgd, lr: 0.1, steps: 3, batch_size: 64}
aggregator: dflaa
compression: {kind: topk, ratio: 0.0059}
eval: {every: 5, target: 0.6}
