"""The fixes that changed what a run computes. A run from before a fix that applies to it is another run."""

from collections.abc import Callable
from dataclasses import dataclass

from dflsim.scenario.schema import Scenario


@dataclass(frozen=True)
class Fix:
    sentence: str
    """What holds since the fix. It completes "it was made before this fix: "."""
    applies: Callable[[Scenario, bool], bool]
    """Whether the fix can change a run of this scenario, with training or without."""


FIXES: dict[str, Fix] = {}
"""A run stores the names of the fixes that apply to it, so a name must never change or be used again."""


def fixes_for(scenario: Scenario, train: bool) -> list[str]:
    return sorted(name for name, fix in FIXES.items() if fix.applies(scenario, train))
