# What is the best use of one 250 kbit/s channel? This is the search for each method's rate, on one seed.
# benchmarks/findings/airtime.py then runs the choices on fresh seeds.
extends: base.yaml
duration: 100
medium: {kind: tdma, bandwidth: 250000}
channel: {loss: 0.3, chunk_bytes: 200}
data: {validation: 0.02}
compression: {kind: topk, ratio: 0.01}
eval: {every: 5, samples: 2000, target: 0.6}
record: {influence_chunks: 0}
sweep:
  axes:
    method:
      top-1%: {compression.ratio: 0.01}
      top-1%, every 2: {send: {kind: every, steps: 2}}
      top-1%, 2 peers: {send: {kind: round_robin, count: 2}}
      top-1%, FEC: {link.fec: 0.5}
      top-1%, 2 tries: {link.tries: 2}
      top-0.59%: {compression.ratio: 0.0059}
      top-0.3%: {compression.ratio: 0.003}
      top-0.3%, FEC: {compression.ratio: 0.003, link.fec: 0.5}
      top-0.29%: {compression.ratio: 0.0029}
      top-0.1%: {compression.ratio: 0.001}
      dense: {compression: none, duration: 400, eval.every: 20}
      dense, every 64: {compression: none, duration: 400, eval.every: 20, send: {kind: every, steps: 64}}
      dense, every 128: {compression: none, duration: 400, eval.every: 20, send: {kind: every, steps: 128}}
    train.lr: [0.05, 0.07, 0.1, 0.2]
  exclude:
    - {method: [dense, "dense, every 64", "dense, every 128"], train.lr: 0.07}
    - {method: "dense, every 128", train.lr: 0.2}
  seeds: [100]
