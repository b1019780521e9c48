# Thirty sensors in a field share one 250 kbit/s radio channel, and learn handwritten digits. Nothing is downloaded.
# Try --set compression=none, --set link.fec=0.25 or --set 'medium={kind: aloha, bandwidth: 250000}'.
seed: 0
duration: 120
topology: {kind: geometric, nodes: 30}
medium: {kind: csma, bandwidth: 250000}
channel: {kind: rayleigh, reference_snr_db: 55, coherence_seconds: 0.1, chunk_bytes: 100}
nodes:
  period: {uniform: [1, 3]}
  power: {transmit: 0.06, receive: 0.05, compute: 0.01}
data:
  dataset: digits
  partition: {kind: dirichlet, alpha: 0.5}
model: {kind: mlp, hidden: [32]}
train: {optimizer: sgd, lr: 0.2, steps: 3, batch_size: 32}
aggregator: dflaa
compression: {kind: topk, ratio: 0.05}
eval: {every: 10}
