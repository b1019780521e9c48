# DFL-AA: nodes whose periods lie further and further apart.
extends: emnist.yaml
channel: {loss: 0.1}
sweep:
  axes:
    periods:
      0.5, 1, 2: {nodes.period: {choice: [0.5, 1, 2]}}
      0.5, 1, 3.5: {nodes.period: {choice: [0.5, 1, 3.5]}}
      0.2, 1, 5: {nodes.period: {choice: [0.2, 1, 5]}}
    aggregator: [dflaa, soft_dsgd, swift, fixed_mix, ad_psgd, fedavg, local]
  seeds: [0, 1, 2]
