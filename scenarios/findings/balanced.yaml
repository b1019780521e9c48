# Does `balanced` halve DFL-AA's bias under unequal speeds and links? It was designed on seeds 100 to 102.
# The rate is the best for both methods in balanced_rates.yaml.
extends: unequal_links.yaml
nodes:
  period: {choice: [0.25, 1, 4]}
train: {lr: 0.1}
sweep:
  axes:
    method:
      dflaa: {aggregator: dflaa}
      balanced: {aggregator: balanced}
  select: null
  seeds: [20, 21, 22, 23, 24]
