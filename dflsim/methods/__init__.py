"""How nodes combine, compress and forge models. Importing a module registers its kinds."""

from dflsim.methods.gossip import (
    balanced,
    choco,
    dflaa,
    diloco,
    gradient_tracking,
    krum,
    push_sum,
    robust,
    simple,
    soft_dsgd,
    swift,
)
from dflsim.methods.gossip.value_rule import ValueRule
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.protocol import Aggregator
from dflsim.methods.server import cser, ef_reset, fedavg, optimizers, scaffold

__all__ = [
    "Aggregator",
    "ValueRule",
    "WeightingRule",
    "balanced",
    "choco",
    "cser",
    "dflaa",
    "diloco",
    "ef_reset",
    "fedavg",
    "gradient_tracking",
    "krum",
    "optimizers",
    "push_sum",
    "robust",
    "scaffold",
    "simple",
    "soft_dsgd",
    "swift",
]
