# Does `balanced` also lower the bias on other graphs? Run this with --no-train.
extends: balanced.yaml
sweep:
  axes:
    graph:
      ring of 20: {topology.kind: ring}
      sparse of 20: {topology.degree: 1}
      complete of 20: {topology.kind: complete}
      random of 80: {topology.nodes: 80}
      random of 500: {topology.nodes: 500}
    aggregator: [dflaa, balanced]
  select: null
  seeds: [10, 11, 12, 13, 14]
