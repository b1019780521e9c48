# The same with top-10% SA-PEF on every message.
extends: mlp.yaml
compression: {kind: topk, ratio: 0.1}
