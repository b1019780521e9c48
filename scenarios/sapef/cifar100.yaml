# SA-PEF: the methods on CIFAR-100 with ResNet-18.
extends: methods.yaml
data: {dataset: cifar100}
model: resnet18
eval: {target: 0.4}
