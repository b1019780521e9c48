# SA-PEF: the methods on all of FEMNIST, with about two classes for each client.
extends: femnist.yaml
data:
  dataset: {by_writer: false}
  partition: {kind: shards, per_node: 2}
eval: {target: null}
