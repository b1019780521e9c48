"""When nodes and links are down."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from dflsim.components import Component, InputFile, Settings
from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings
from dflsim.core.streams import stream
from dflsim.network.files import read_churn_trace
from dflsim.network.files.names import check_known

Outages = Iterator[tuple[float, float]]
"""From and until, in seconds, in order and without overlap."""


def while_present(outages: Outages, first: float, last: float) -> Outages:
    """The same, with the node also down before `first` and from `last` on."""
    begin, end = 0.0, first
    for down, up in outages:
        if down >= last:
            break
        if down > end:
            if begin < end:
                yield begin, end
            begin = down
        end = max(end, up)
    if end < last:
        if begin < end:
            yield begin, end
        begin = last
    yield begin, math.inf


class UpAndDown(Settings):
    """Exponential spells of being up and down. The start is a draw from the steady state."""

    up: float = Field(50.0, ge=1e-6, le=MAX_SECONDS)
    """Mean seconds up."""
    down: float = Field(10.0, ge=1e-6, le=MAX_SECONDS)
    """Mean seconds down."""

    def draw(self, rng: np.random.Generator) -> Outages:
        begin = rng.exponential(self.up) if rng.random() < self.up / (self.up + self.down) else 0.0
        while True:
            end = begin + rng.exponential(self.down)
            yield begin, end
            begin = end + rng.exponential(self.up)


class Churn(Component, family="churn"):
    """Nodes leave and return. One that is down neither trains nor receives, and keeps its model."""

    default_kind = "random"

    def outages(self, names: list[str], seed: int) -> dict[int, Outages]:
        """The outages of each node that has any."""
        raise NotImplementedError

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict) and "path" in value:
            return {"kind": "trace", **value}
        return super().from_shorthand(value)


class NoChurn(Churn, kind="none"):
    """Nodes are always up."""

    def outages(self, names: list[str], seed: int) -> dict[int, Outages]:
        return {}


class RandomChurn(Churn, UpAndDown, kind="random"):
    """Each node has its own exponential spells of being up and down."""

    def outages(self, names: list[str], seed: int) -> dict[int, Outages]:
        return {node: self.draw(stream(seed, "churn", node)) for node in range(len(names))}


class TraceChurn(Churn, kind="trace"):
    """Outages come from a file."""

    path: InputFile
    """A CSV of node, down and up, in seconds. An empty `up` never returns."""
    columns: Meanings = Field(default={})
    """What other columns mean, such as {left: down (ms), cause: ignore}."""

    def outages(self, names: list[str], seed: int) -> dict[int, Outages]:
        nodes, trace = (
            {name: node for node, name in enumerate(names)},
            read_churn_trace(self.path, self.columns),
        )
        check_known(self.path, list(trace), names)
        return {nodes[name]: iter(spells) for name, spells in trace.items()}
