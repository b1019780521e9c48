# Does DFL-AA lose less accuracy than the others from 10% to 50% loss?
extends: base.yaml
sweep:
  axes:
    channel.loss: [0.1, 0.3, 0.5]
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, robust_push_sum]
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
