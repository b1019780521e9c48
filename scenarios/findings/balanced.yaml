# Does `balanced` halve DFL-AA's bias under unequal speeds and links? It was tuned on seeds 100 to 103.
extends: unequal_links.yaml
nodes:
  period: {choice: [0.25, 1, 4]}
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa}
      balanced: {aggregator: balanced}
      no fill: {aggregator.fill: none}
      no AoI: {aggregator.aoi: false}
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
