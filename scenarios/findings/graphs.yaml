# Does DFL-AA lead on other sizes and topologies?
extends: base.yaml
sweep:
  axes:
    graph:
      ring of 20: {topology.kind: ring}
      complete of 20: {topology.kind: complete}
      random of 40: {topology.nodes: 40}
      random of 80: {topology.nodes: 80}
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix]
    train.lr: [0.025, 0.05, 0.1, 0.2]
  seeds: [0, 1, 2]
