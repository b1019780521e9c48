# How biased is SA-PEF in gossip, and does `balanced` help? The rates are the best of balanced_rates.yaml.
extends: balanced.yaml
duration: 100
channel: {chunk_bytes: 400}
model: linear
compression: {kind: topk, ratio: 0.1}
eval: {every: 100}
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa, train.lr: 0.03}
      balanced: {aggregator: balanced, train.lr: 0.1}
