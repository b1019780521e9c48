"""What a report holds."""

from dflsim.report.page import Contents, Item
from dflsim.results.run import RunResult
from dflsim.results.sweep import SweepResult


def contents(result: RunResult | SweepResult) -> Contents:
    table = result.runs if isinstance(result, SweepResult) else result.metrics
    return Contents([], [], {"Results": [Item("results", "Results", "", lambda: table)]})
