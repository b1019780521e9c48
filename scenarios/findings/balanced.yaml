# Does `balanced` halve DFL-AA's bias under unequal speeds and links? It was tuned on seeds 100 to 107.
extends: unequal_links.yaml
nodes:
  period: {choice: [0.25, 1, 4]}
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa}
      balanced: {aggregator: balanced}
      no tilt: {aggregator: {kind: balanced, kappa: 0}}
      no AoI: {aggregator.aoi: false}
    train.lr: [0.025, 0.05, 0.1, 0.2]
  seeds: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
