# dflsim 0.1.0 ran this sweep until its third run was interrupted. Never write the folder again.
duration: 20
topology: {nodes: 4, degree: 2}
channel: {loss: 0.3, chunk_bytes: 64}
nodes:
  period:
    uniform: [0.3, 0.9]
data:
  dataset:
    kind: synthetic
    image: [1, 4, 4]
    classes: 3
    train_rows: 200
    test_rows: 40
  partition: dirichlet
  validation: 0.2
model:
  hidden: [4]
train: {steps: 2, batch_size: 16, lr: 0.02}
eval: {every: 10}
sweep:
  axes:
    aggregator: [dflaa, swift]
    train.lr: [0.01, 0.1]
  seeds: [0]
  select:
    over: [train.lr]
