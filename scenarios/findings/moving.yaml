# Do DFL-AA's claims hold among moving nodes? A model takes 3.3 s to send, so brief contacts cut it short.
# The rates are tuned on this seed, and benchmarks/findings/moving.py tests the chosen ones on others.
extends: base.yaml
topology: {kind: mobile, nodes: 20, range: 100, mobility: {kind: random_waypoint, side: 400}}
channel: {loss: 0.1}
link: {bandwidth: 125000}
model: {hidden: [16]}
train: {batch_size: 32}
eval: {every: 150}
sweep:
  axes:
    topology.mobility.speed: [2, 30]
    method:
      dflaa: {aggregator: dflaa}
      no IPW: {aggregator.ipw: false}
      no AoI: {aggregator.aoi: false}
      soft_dsgd: {aggregator: soft_dsgd}
      swift: {aggregator: swift}
    train.lr: [0.025, 0.05, 0.1, 0.2]
  exclude:  # These are best at 0.1, so only SWIFT needs the lowest rate.
    - {train.lr: 0.025, method: [dflaa, no IPW, no AoI, soft_dsgd]}
  seeds: [100]
