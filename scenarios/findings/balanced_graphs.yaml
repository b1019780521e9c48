# Does `balanced` also lower the bias on other graphs? Run this with --no-train.
extends: balanced.yaml
sweep:
  axes:
    graph:
      random of 500: {topology.nodes: 500}
      random of 80: {topology.nodes: 80}
      sparse of 20: {topology.degree: 1}
      complete of 20: {topology.kind: complete}
      ring of 20: {topology.kind: ring}
    aggregator: [dflaa, balanced]
  seeds: [20, 21, 22]
