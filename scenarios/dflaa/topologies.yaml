# DFL-AA: a ring, a random graph and a complete one.
extends: emnist.yaml
sweep:
  axes:
    topology: [ring, erdos_renyi, complete]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, local]
  seeds: [0, 1, 2]
