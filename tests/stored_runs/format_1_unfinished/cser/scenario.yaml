seed: 0
duration: null
topology: null
ties: in_order
server:
  clients: 5
  participation: 0.6
  rounds: 8
  lr: 1.0
channel:
  kind: bernoulli
  loss: 0.3
  chunk_bytes: 64
link:
  latency: 0.0
  jitter: 0.0
  bandwidth: null
  queue: auto
  tries: 1
  flap: null
nodes:
  period:
    uniform: [0.3, 0.9]
  period_variation: 0.0
  clock_offset: 0.0
  clock_drift: 0.0
  churn:
    kind: none
data:
  dataset:
    kind: synthetic
    image: [1, 4, 4]
    classes: 3
    train_rows: 200
    test_rows: 40
    noise: 0.8
  root: null
  partition:
    kind: dirichlet
    alpha: 0.5
  validation: 0.0
  augment: []
model:
  kind: mlp
  init: shared
  hidden: [4]
  norm: none
  dropout: 0.0
train:
  optimizer: sgd
  lr: 0.02
  steps: 2
  batch_size: 16
  momentum: 0.0
  nesterov: false
  betas: [0.9, 0.999]
  weight_decay: 0.0
  clip: null
  schedule:
    kind: constant
    warmup: 0.0
aggregator:
  kind: cser
  reset_every: 3
  reset_ratio: 0.1
compression:
  kind: topk
  feedback:
    kind: none
    residual: keep
  ratio: 0.25
attack:
  kind: none
  share: 0.2
  nodes: null
eval:
  every: 2.0
  samples: null
  target: null
  mismatch: false
record:
  influence_chunks: 16
  bias_against: equal
  links: 200
  trace: false
  models: false
compute:
  batched: null
  cuda_graphs: false
