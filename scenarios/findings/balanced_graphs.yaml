# Does `balanced` also lower the bias on graphs that it was not tuned on? Run this with --no-train.
extends: balanced.yaml
sweep:
  axes:
    graph:
      ring of 20: {topology.kind: ring}
      complete of 20: {topology.kind: complete}
      random of 80: {topology.nodes: 80}
      random of 500: {topology.nodes: 500}
    aggregator: [dflaa, balanced]
  select: null
  seeds: [0, 1, 2, 3, 4]
