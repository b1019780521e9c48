"""The stream of operations that joins the two halves: methods write it, and the compute runs it.

Operations read and make versions. A version is an immutable value, usually a flat model, that exists
only as a name until the compute gets to it, and whose memory is freed with the last reference to it.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.framing import Layout, unpack

Tensors = dict[str, Tensor]
"""Named tensors: an owner's lasting state, or a compressed message."""

Owner = int | str
"""Whose state an operation works on: a node's index, or a name."""

LEVELS_PER_WAVE = 16
"""Training waits for the next multiple of this level, so that a wave of nodes trains together."""


class Version:
    """`level` is above that of everything it is made from: operations of one level are independent."""

    __slots__ = ("_release", "id", "level")

    def __init__(self, id: int, level: int, release: Callable[[int], None]) -> None:
        self.id, self.level, self._release = id, level, release

    def __del__(self) -> None:
        self._release(self.id)


@dataclass(slots=True, eq=False)
class Part:
    """A term of a mix: `model` in the chunks of `bits`, and `fill` in the others."""

    model: Version
    bits: int
    fill: Version | None = None
    """Default: the model of the mix's first part."""
    link: int = -1
    """The link whose `weight` this term counts towards."""


@dataclass(slots=True)
class Initialize:
    out: Version
    key: int


@dataclass(slots=True)
class Train:
    out: Version
    node: int
    count: int
    """How often the node has trained before, which fixes its minibatches and its noise."""
    lr: float
    start: Version
    flip_labels: bool
    correction: Version | None
    """Added to every gradient."""
    gradient: Version | None
    """Receives the mean of the corrected gradients."""


@dataclass(slots=True)
class Mix:
    out: Version
    parts: Sequence[Part]
    weights: list[float] | NDArray[np.float64]
    """One per part, or an array of parts by chunks."""
    statistics: Version | None
    """Where to copy the statistics from, in a mix that is not convex."""
    number: int
    """Its place among the window's mixes."""


@dataclass(slots=True)
class Apply:
    """`function(state, *inputs)` returns a flat model or named tensors for each output."""

    outputs: tuple[Version, ...]
    owner: Owner
    function: Callable[..., tuple[Tensor | Tensors, ...]]
    inputs: Sequence[Version]
    level: int


@dataclass(slots=True)
class Operations:
    """A window of the stream."""

    first_id: int
    initializations: list[Initialize]
    trainings: list[Train]
    mixes: list[Mix]
    applications: list[Apply]
    terms: "Terms" = field(init=False)


class Program:
    """Collects operations. `release` is told the id of each version that nothing refers to any more."""

    def __init__(self, layout: Layout, release: Callable[[int], None] = lambda _: None) -> None:
        self.layout = layout
        self.complete = layout.dense.complete
        self.versions = 0
        self._release = release
        self._window = Operations(0, [], [], [], [])
        self._ids, self._masks = array("q"), list[int]()
        self._floor = self._top = 0
        self._owner_levels: dict[Owner, int] = {}

    def cut(self) -> Operations:
        """Hands over everything since the last cut."""
        window, self._window = self._window, Operations(self.versions, [], [], [], [])
        window.terms = Terms(window.mixes, self._ids, unpack(self._masks, self.layout.dense.chunks))
        self._ids, self._masks = array("q"), []
        self._floor = self._top
        return window

    def _version(self, level: int) -> Version:
        self.versions += 1
        if level > self._top:
            self._top = level
        return Version(self.versions - 1, level, self._release)

    def initialize(self, key: int) -> Version:
        out = self._version(self._floor)
        self._window.initializations.append(Initialize(out, key))
        return out

    def train(
        self, node: int, count: int, lr: float, start: Version, flip_labels: bool, correction: Version | None
    ) -> Train:
        level = max(self._floor, start.level, self._owner_levels.get(node, 0))
        if correction is not None:
            level = max(level, correction.level)
        self._owner_levels[node] = level = (level // LEVELS_PER_WAVE + 1) * LEVELS_PER_WAVE
        gradient = None if correction is None else self._version(level)
        training = Train(self._version(level), node, count, lr, start, flip_labels, correction, gradient)
        self._window.trainings.append(training)
        return training

    def mix(
        self,
        parts: Sequence[Part],
        weights: list[float] | NDArray[np.float64],
        statistics: Version | None = None,
    ) -> Version:
        """The weighted sum of the parts."""
        level = self._floor if statistics is None else max(self._floor, statistics.level)
        first = parts[0].model
        ids: list[int] = []
        for part in parts:
            model, fill = part.model, part.fill or first
            if model.level > level:
                level = model.level
            if fill.level > level:
                level = fill.level
            ids += model.id, fill.id, part.link
            self._masks.append(part.bits)
        # Noted now, while the parts are in the cache.
        self._ids.fromlist(ids)
        out = self._version(level + 1)
        self._window.mixes.append(Mix(out, parts, weights, statistics, len(self._window.mixes)))
        return out

    def whole(self, model: Version) -> Part:
        return Part(model, self.complete)

    def stretch(self, start: Version, end: Version, gain: Any) -> Version:
        """start + gain (end - start), with the statistics of `end`. `gain` is a number, or one per chunk."""
        weights = np.array([1 - gain, gain]) if isinstance(gain, np.ndarray) else [1 - gain, gain]
        return self.mix([self.whole(start), self.whole(end)], weights, statistics=end)

    def apply(
        self, owner: Owner, function: Callable[..., Any], inputs: Sequence[Version], outputs: int = 1
    ) -> tuple[Version, ...]:
        """Runs a function of tensors, after the owner's earlier operations. It must not alter its inputs."""
        level = 1 + max(self._floor, self._owner_levels.get(owner, 0), *[each.level for each in inputs])
        self._owner_levels[owner], self._top = level, max(self._top, level)
        made = tuple(self._version(level) for _ in range(outputs))
        self._window.applications.append(Apply(made, owner, function, inputs, level))
        return made


class Terms:
    """The parts of a window's mixes as arrays, a row per part. Versions stand as their ids."""

    def __init__(self, mixes: Sequence[Mix], ids: Sequence[int], arrived: NDArray[np.bool_]) -> None:
        """`ids` has the model, the fill and the link of one part after another."""
        self.counts = np.array([len(mix.parts) for mix in mixes], np.int64)
        self.firsts = np.cumsum(self.counts) - self.counts
        self.models, self.fills, self.links = np.array(ids, np.int64).reshape(-1, 3).T
        self.arrived = arrived
        self.weights = _weights([mix.weights for mix in mixes], self.arrived.shape)
        """One column, or one per chunk."""


def _weights(given: list[Any], shape: tuple[int, ...]) -> NDArray[np.float64]:
    if all(isinstance(each, list) for each in given):
        return np.fromiter(chain.from_iterable(given), float, shape[0])[:, None]
    weights, first = np.empty(shape), 0
    for each in given:
        weights[first : first + len(each)] = np.array(each)[:, None] if isinstance(each, list) else each
        first += len(each)
    return weights
