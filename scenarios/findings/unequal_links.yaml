# Does local fill weigh neighbours by their links, and does dividing by q_hat undo that?
extends: base.yaml
channel:
  loss: {uniform: [0.05, 0.8]}
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa}
      no IPW: {aggregator.ipw: false}
      soft_dsgd: {aggregator: soft_dsgd}
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
