"""Aggregation methods, one to a file."""

from dflsim.aggregators import (
    choco,
    cser,
    dflaa,
    fedavg,
    push_sum,
    robust,
    scaffold,
    simple,
    soft_dsgd,
    swift,
)
from dflsim.aggregators.protocol import Aggregator
from dflsim.aggregators.value_rule import ValueRule
from dflsim.aggregators.weighting_rule import WeightingRule

__all__ = [
    "Aggregator",
    "ValueRule",
    "WeightingRule",
    "choco",
    "cser",
    "dflaa",
    "fedavg",
    "push_sum",
    "robust",
    "scaffold",
    "simple",
    "soft_dsgd",
    "swift",
]
