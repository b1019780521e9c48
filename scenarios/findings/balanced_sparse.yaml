# How biased is SA-PEF in gossip, and does `balanced` help? The rate is the best in balanced_rates.yaml.
extends: balanced.yaml
duration: 100
channel: {chunk_bytes: 400}
model: linear
train: {lr: 0.2}
compression: {kind: topk, ratio: 0.1}
eval: {every: 100}
