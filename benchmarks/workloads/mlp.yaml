# The DFL-AA paper's EMNIST set-up, on Fashion-MNIST and for a tenth of its duration.
extends: dflaa/emnist
duration: 100
data: {dataset: fashion_mnist}
