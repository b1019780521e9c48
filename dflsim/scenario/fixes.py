"""The fixes that changed what a run computes. A run from before a fix that applies to it is another run."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dflsim.methods.gossip.balanced import Balanced
from dflsim.scenario.schema import Scenario

_PLAIN_LINKS = re.compile(rb"source,target(,(loss|latency|bandwidth))*(\r?\n[\w-]+,[\w-]+(,[\d.e+-]+)*)*\s*")


@dataclass(frozen=True)
class Fix:
    sentence: str
    """What holds since the fix. It completes "it was made before this fix: "."""
    applies: Callable[[Scenario, bool], bool]
    """Whether the fix can change a run of this scenario, with training or without."""


def _path(component: object) -> Path | None:
    return getattr(component, "path", None)


def _reads_an_unusual_table(scenario: Scenario, _: bool) -> bool:
    graph, owners = _path(scenario.topology), _path(scenario.data.partition)
    unusual_graph = graph is not None and not _PLAIN_LINKS.fullmatch(graph.read_bytes())
    return unusual_graph or (owners is not None and owners.suffix != ".npy")


def _has_further_arrays(scenario: Scenario, _: bool) -> bool:
    if scenario.data.dataset.kind != "npz" or (path := _path(scenario.data.dataset)) is None:
        return False
    with zipfile.ZipFile(path) as file:
        return len({*file.namelist()} - {"owners.npy", "regression.npy"}) > 4


FIXES: dict[str, Fix] = {
    "chunk times": Fix(
        "each chunk meets the replayed channel of its own time, and a trace's loss counts once",
        lambda scenario, _: scenario.channel.kind == "replay",
    ),
    "real shards": Fix("--no-train uses the real partition", lambda _, train: not train),
    "no guessing": Fix(
        "a file is read by its format, with every column accounted for", _reads_an_unusual_table
    ),
    "all arrays": Fix("arrays of clients and of validation rows are used", _has_further_arrays),
    "offers": Fix(
        "balanced weighs by offers, and pays for its provenance",
        lambda scenario, _: isinstance(scenario.aggregator, Balanced),
    ),
}
"""A run stores the names of the fixes that apply to it, so a name must never change or be used again."""


def fixes_for(scenario: Scenario, train: bool) -> list[str]:
    return sorted(name for name, fix in FIXES.items() if fix.applies(scenario, train))
