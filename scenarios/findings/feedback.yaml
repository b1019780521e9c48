# Does SA-PEF reach a target sooner than EF, SAEF and CSER? feedback_rates.yaml chose 0.1 for every method.
server: {clients: 100, participation: 0.1, rounds: 60}
data:
  dataset: fashion_mnist
  partition: {kind: dirichlet, alpha: 0.5}
model: {kind: mlp, hidden: [128]}
train: {optimizer: sgd, lr: 0.1, steps: 5, batch_size: 64}
aggregator: {kind: fedavg, average: senders}
compression: {kind: topk, ratio: 0.01}
eval: {every: 2, target: 0.75}
sweep:
  axes:
    method:
      sapef: {compression.feedback: sapef}
      saef: {compression.feedback: saef}
      ef: {compression.feedback: ef}
      ef_reset: {aggregator: ef_reset}
      cser: {aggregator: cser}
      cser, step 2: {aggregator: cser, server.lr: 2}
      sapef, over all: {aggregator.average: participants}
      ef, over all: {aggregator.average: participants, compression.feedback: ef}
      dense: {compression: none}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
