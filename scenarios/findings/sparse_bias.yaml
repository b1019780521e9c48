# What does the bias of sparse messages come from: the ratio, the feedback, or the nodes' speeds?
extends: balanced_sparse.yaml
sweep:
  axes:
    method:
      dense: {compression: none}
      top-10% sapef: {}
      top-1% sapef: {compression.ratio: 0.01}
      top-10% ef: {compression.feedback: ef}
      dense, equal periods: {compression: none, nodes.period: 1}
      top-10% sapef, equal periods: {nodes.period: 1}
  seeds: [20, 21, 22]
