# SA-PEF: the authors' two settings, in which more clients take part where the labels are more skewed.
extends: methods.yaml
sweep.axes.setting:
  10%, Dirichlet 0.5: {server.participation: 0.1, data.partition.alpha: 0.5}
  50%, Dirichlet 0.1: {server.participation: 0.5, data.partition.alpha: 0.1}
