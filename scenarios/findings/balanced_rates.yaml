# The learning rates of balanced.yaml and balanced_sparse.yaml, chosen on a seed that those do not use.
extends: balanced.yaml
sweep:
  axes:
    messages:
      dense: {}
      sparse: {duration: 100, channel.chunk_bytes: 400, model: linear, compression: {kind: topk, ratio: 0.1}}
    aggregator: [dflaa, balanced]
    train.lr: [0.025, 0.05, 0.1, 0.2, 0.4, 0.8]
  exclude:
    - {messages: dense, train.lr: 0.025}
    - {messages: dense, train.lr: 0.4}
    - {messages: dense, train.lr: 0.8}
  select: {over: [train.lr], by: val_accuracy}
  seeds: [101]
