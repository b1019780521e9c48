# SA-PEF: label skew of Dirichlet 0.1 and 0.5, at the same participation.
extends: methods.yaml
sweep.axes.data.partition.alpha: [0.1, 0.5]
