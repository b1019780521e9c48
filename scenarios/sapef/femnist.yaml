# SA-PEF: the methods on FEMNIST, with a writer for each client.
extends: methods.yaml
server: {clients: 200}
data:
  dataset: {kind: femnist, mean: 0.1307, std: 0.3081}
  partition: iid  # The writers own the rows, so there are none to deal out.
  augment: []
model: leaf_cnn
train:
  lr: 0.01
  steps: null
  epochs: 5
  batch_size: 32
  weight_decay: 1e-4
  schedule: {final_lr: 0.001}
sweep:
  seeds: [0, 1, 2]
