# SA-PEF: the methods on Tiny-ImageNet with ResNet-34.
extends: methods.yaml
data: {dataset: tiny_imagenet}
model: resnet34
eval: {target: 0.25}
