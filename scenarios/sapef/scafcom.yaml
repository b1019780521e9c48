# SA-PEF: against SCAFCOM and uncompressed SCAFFOLD.
extends: cifar10.yaml
sweep:
  axes:
    method:
      ratio 1: {compression.ratio: 1}
      sapef: {compression.feedback: sapef}
      scafcom: {aggregator: scafcom}
      scaffold: {aggregator: scaffold, compression: none}
    data.partition.alpha: [0.1, 0.5]
  seeds: [0, 1, 2]
