# SA-PEF: the methods on CIFAR-100 with ResNet-18.
extends: methods.yaml
data:
  dataset: {kind: cifar100, mean: [0.5071, 0.4867, 0.4408], std: [0.2675, 0.2565, 0.2761]}
  partition: {alpha: 0.1}
model: resnet18
eval: {target: 0.4}
sweep.axes.server.participation: [0.1, 0.5]
