# A small convolutional model, on nodes whose steps rarely coincide.
duration: 30
topology: {kind: erdos_renyi, nodes: 20, degree: 4}
channel: {loss: 0.3}
nodes:
  period: {uniform: [0.5, 2]}
data: {dataset: fashion_mnist}
model: lenet
eval: {every: 30, samples: 2000}
