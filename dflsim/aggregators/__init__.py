"""Aggregation methods, one to a file."""

from dflsim.aggregators import (
    balanced,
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
    "balanced",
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
