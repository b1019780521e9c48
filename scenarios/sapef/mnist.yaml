# SA-PEF: against SCAFCOM and uncompressed SCAFFOLD, on MNIST with two classes for each client.
server: {clients: 200, participation: 0.1, rounds: 200}
data:
  dataset: {kind: mnist, mean: 0.1307, std: 0.3081}
  partition: {kind: shards, per_node: 2}
  validation: 0.2
model: {kind: mlp, hidden: [256, 128]}
train: {optimizer: sgd, lr: 0.1, steps: 10, batch_size: 32}
aggregator: {kind: fedavg, average: senders}
compression: {kind: topk, ratio: 0.01}
eval: {every: 5}
sweep:
  axes:
    method:
      dense: {compression: none}
      sapef: {compression.feedback: sapef, train.lr: 0.001}
      ef: {compression.feedback: ef, train.lr: 0.001}
      scafcom: {aggregator: scafcom, server.lr: 3}
      scaffold: {aggregator: scaffold, compression: none}
  seeds: [0, 1, 2]
