# Thirty drones learn handwritten digits as they wander over a field. Nothing is downloaded.
# A model takes over a second to send, so a brief contact delivers only its first chunks.
seed: 0
duration: 120
topology:
  kind: mobile
  nodes: 30
  range: 100
  mobility: {kind: gauss_markov, side: 500, speed: {uniform: [8, 16]}}
channel: {kind: rayleigh, reference_snr_db: 62, path_loss_exponent: 3, chunk_bytes: 250, coherence: 4}
link: {bandwidth: 125000}
nodes:
  period: {uniform: [1, 3]}
  power: {transmit: 0.2, receive: 0.1, compute: 2}
data:
  dataset: digits
  partition: {kind: dirichlet, alpha: 0.3}
model: {kind: mlp, hidden: [64]}
train: {optimizer: sgd, lr: 0.2, steps: 3, batch_size: 32}
aggregator: dflaa
eval: {every: 10}
record: {aoi_thresholds: [10, 30]}
