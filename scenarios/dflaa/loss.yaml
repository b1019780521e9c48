# DFL-AA: accuracy from no loss to 50%.
extends: emnist.yaml
sweep:
  axes:
    channel.loss: [0, 0.1, 0.2, 0.3, 0.5]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
