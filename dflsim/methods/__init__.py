"""How nodes combine, compress and forge models. Importing a module registers its kinds."""

from dflsim.methods.gossip import balanced, choco, dflaa, push_sum, robust, simple, soft_dsgd, swift
from dflsim.methods.gossip.value_rule import ValueRule
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.protocol import Aggregator
from dflsim.methods.server import cser, ef_reset, fedavg, scaffold

__all__ = [
    "Aggregator",
    "ValueRule",
    "WeightingRule",
    "balanced",
    "choco",
    "cser",
    "dflaa",
    "ef_reset",
    "fedavg",
    "push_sum",
    "robust",
    "scaffold",
    "simple",
    "soft_dsgd",
    "swift",
]
