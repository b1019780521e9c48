# What do bursts, delays and clock offsets do to DFL-AA under each of its age estimates?
extends: base.yaml
sweep:
  axes:
    network:
      ideal: {channel.kind: bernoulli}
      bursts: {channel.kind: gilbert_elliott, channel.burst: 500}
      bandwidth: {link.bandwidth: {loguniform: [5e4, 2e6]}}
      latency: {link.latency: {uniform: [0, 10]}}
      clock offset: {nodes.clock_offset: {uniform: [-30, 30]}}
    aggregator.age: [elapsed, timestamp]
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4]
