# DFL-AA: accuracy from 10% to 50% loss.
extends: emnist.yaml
sweep:
  axes:
    channel.loss: [0.1, 0.2, 0.3, 0.4, 0.5]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
