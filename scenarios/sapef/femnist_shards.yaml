# SA-PEF: the methods on all of FEMNIST, with about two classes for each client. The steps are 5 epochs.
extends: femnist.yaml
data:
  dataset: {by_writer: false}
  partition: {kind: shards, per_node: 2}
train: {steps: 455}
eval: {target: null}
