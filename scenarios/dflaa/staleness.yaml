# DFL-AA: nodes whose periods are alike, mixed, or far apart.
extends: emnist.yaml
sweep:
  axes:
    periods:
      equal: {nodes.period: 1}
      mixed: {nodes.period: {choice: [0.5, 1, 2]}}
      far apart: {nodes.period: {choice: [0.2, 1, 5]}}
    aggregator: [dflaa, {kind: dflaa, aoi: false}, soft_dsgd, swift, fixed_mix, ad_psgd]
  seeds: [0, 1, 2]
