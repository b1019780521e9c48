# DFL-AA: a ring, a random graph and a complete one.
extends: emnist.yaml
channel: {loss: 0.1}
sweep:
  axes:
    topology: [ring, erdos_renyi, complete]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
