# ResNet-9 on generated images of CIFAR-10's shape. It is meant for a GPU.
extends: cnn.yaml
duration: 20
data:
  dataset: {kind: synthetic, image: [3, 32, 32], train_rows: 12800}
model: resnet9
train: {lr: 0.01, momentum: 0.9}
eval: {every: 20, samples: 1000}
