# DFL-AA: networks of 20, 40 and 80 nodes.
extends: emnist.yaml
channel: {loss: 0.1}
sweep:
  axes:
    topology.nodes: [20, 40, 80]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
