# Many nodes and a tiny model, so that the cost is in the events.
extends: cnn.yaml
duration: 20
topology: {nodes: 1000}
model: linear
train: {lr: 0.01, batch_size: 16}
eval: {every: 20, samples: 1000}
