# What each folder here was started with. dflsim 0.1.0 wrote the folders, so they must never be written again.
# finished.json has the summary that 0.1.0 gave for each run when it was not interrupted.
common:
  duration: 100
  topology: {nodes: 4, degree: 2}
  channel: {loss: 0.3, chunk_bytes: 64}
  nodes: {period: {uniform: [0.3, 0.9]}}
  data:
    dataset: {kind: synthetic, image: [1, 4, 4], classes: 3, train_rows: 200, test_rows: 40}
    partition: dirichlet
  model: {hidden: [4]}
  train: {steps: 2, batch_size: 16, lr: 0.02}
  eval: {every: 50}
rounds:
  duration: null
  topology: null
  server: {clients: 5, participation: 0.6, rounds: 8}
  eval.every: 2
gossip:
  adam_with_latency: {train.optimizer: adam, train.lr: 0.002, link: {latency: 0.7, jitter: 0.5}}
  batch_norm: {model.norm: batch, train.momentum: 0.5, ties: together}
  topk: {compression: {kind: topk, ratio: 0.25}, link.latency: 0.4}
  randk: {compression: {kind: randk, ratio: 0.25}, model.norm: batch}
  robust_push_sum: {aggregator: robust_push_sum, link.latency: 0.4}
  choco: {aggregator: choco, compression: {kind: topk, ratio: 0.25}, channel.loss: 0.02}
  swift: {aggregator: swift}
  median: {aggregator: median, attack: {kind: sign_flip, share: 0.25}}
server:
  fedavg: {compression: {kind: topk, ratio: 0.25}}
  cser: {aggregator: {kind: cser, reset_every: 3}, compression: {kind: topk, ratio: 0.25}}
  scaffold: {aggregator: scaffold}
  scafcom: {aggregator: scafcom, compression: {kind: topk, ratio: 0.25}}
