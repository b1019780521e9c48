# DFL-AA: the method with and without each of its two parts.
extends: emnist.yaml
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa}
      no IPW: {aggregator.ipw: false}
      no AoI: {aggregator.aoi: false}
      neither: {aggregator.ipw: false, aggregator.aoi: false}
    channel.loss: [0.1, 0.3, 0.5]
  seeds: [0, 1, 2]
