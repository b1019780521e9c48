# Does weighing by age help more as nodes' periods move apart?
extends: base.yaml
sweep:
  axes:
    periods:
      "1": {nodes.period: 1}
      0.5, 1, 2: {nodes.period: {choice: [0.5, 1, 2]}}
      0.2, 1, 5: {nodes.period: {choice: [0.2, 1, 5]}}
      0.5, 1, 20: {nodes.period: {choice: [0.5, 1, 20]}}
    method:
      dflaa: {aggregator: dflaa}
      no AoI: {aggregator.aoi: false}
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
