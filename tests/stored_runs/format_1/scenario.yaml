seed: 0
duration: 4.0
topology:
  kind: inline
  nodes: null
  links: [{source: '007', target: =b, loss: null, latency: null, bandwidth: null}, {source: =b, target: '007', 
        loss: null, latency: null, bandwidth: null}]
  names: []
  positions: null
  directed: true
  columns: {}
ties: in_order
server: null
channel:
  kind: bernoulli
  loss: 0.2
  chunk_bytes: 64
link:
  latency: 0.0
  jitter: 0.0
  bandwidth: null
  queue: auto
  tries: 1
  flap: null
nodes:
  period: 1.0
  period_variation: 0.0
  clock_offset: 0.0
  clock_drift: 0.0
  churn:
    kind: none
data:
  dataset:
    kind: synthetic
    image: [1, 2, 2]
    classes: 10
    train_rows: 40
    test_rows: 20
    noise: 0.8
  root: null
  partition:
    kind: iid
  validation: 0.0
  augment: []
model:
  kind: linear
  init: shared
train:
  optimizer: sgd
  lr: 0.05
  steps: 3
  batch_size: 64
  momentum: 0.9
  nesterov: false
  betas: [0.9, 0.999]
  weight_decay: 0.0
  clip: null
  schedule:
    kind: constant
    warmup: 0.0
aggregator:
  kind: dflaa
  max_age: null
  fill: arrival
  tau: 5.0
  beta: 0.05
  c_min: 0.1
  q_floor: 0.05
  ipw: true
  aoi: true
  age: elapsed
  relative: true
compression:
  kind: topk
  feedback:
    kind: sapef
    residual: keep
    alpha: 0.85
  ratio: 0.5
attack:
  kind: none
  share: 0.2
  nodes: null
eval:
  every: 1.0
  samples: null
  target: null
  mismatch: false
record:
  influence_chunks: 16
  bias_against: equal
  links: 200
  trace: true
  models: true
compute:
  batched: null
  cuda_graphs: false
