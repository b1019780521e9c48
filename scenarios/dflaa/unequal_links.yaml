# DFL-AA: each link loses its own share, from 5% to 50%.
extends: cifar10.yaml
channel:
  loss: {uniform: [0.05, 0.5]}
sweep:
  axes:
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
