"""The stream of operations that joins the two halves: methods write it, and the compute runs it.

Operations read and make versions. A version is an immutable value, usually a flat model, that exists
only as a name until the compute gets to it, and whose memory is reused once nothing refers to it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Form, Framing, Layout
from dflsim.core.functions import Function, Scope
from dflsim.core.noise import NoiseKey
from dflsim.core.window import NONE, Calls, Mixes, Terms, Trainings, Versions, Window

LEVELS_PER_WAVE = 16
"""Training waits for the next multiple of this level, so that a wave of nodes trains together."""

Occasion = tuple[str | int, ...]
"""When a version was made, such as ("node", 3, "step", 17). Checkpoints name their tensors by it."""


class Version:
    """`level` is above that of everything it is made from: operations of one level are independent."""

    __slots__ = ("_live", "form", "id", "level")

    def __init__(self, id: int, level: int, form: Form, live: dict[int, Any]) -> None:
        self.id, self.level, self.form, self._live = id, level, form, live

    def __del__(self) -> None:
        del self._live[self.id]


@dataclass(slots=True, eq=False)
class Part:
    """A term of a mix: `model` in the chunks of `bits`, and `fill` in the others."""

    model: Version
    bits: int
    fill: Version | None = None
    """By default, the model of the mix's first part."""
    link: int = NONE
    """The link whose `weight` this term counts towards."""


class Received(NamedTuple):
    """Any number of messages as one argument of a function, which sees them as `Arrivals`."""

    parts: Sequence[Part]
    framing: Framing
    weights: list[float] | None = None
    """A number for each, by default 1."""


class _TermList:
    """Collects the parts of many operations. It keeps ids only, and so keeps no version alive."""

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._counts: list[int] = []
        self._ids: list[int] = []
        self._masks: list[int] = []
        self._weights: list[Any] = []

    def add(self, parts: Sequence[Part], weights: Any, level: int) -> int:
        """Returns the highest of `level` and the parts' levels."""
        ids, masks = self._ids, self._masks
        for part in parts:
            model, fill = part.model, part.fill or parts[0].model
            if model.level > level:
                level = model.level
            if fill.level > level:
                level = fill.level
            ids += model.id, fill.id, part.link
            masks.append(part.bits)
        self._counts.append(len(parts))
        self._weights.append(weights)
        return level

    def terms(self) -> Terms:
        return Terms.of(self._framing, self._counts, self._ids, self._masks, self._weights)


class _CallList:
    """Collects the calls of one function. The first call shows what sort each argument is."""

    def __init__(self, function: Function, arguments: Sequence[Any]) -> None:
        self._function = function
        self._forms = [each.form if type(each) is Version else None for each in arguments]
        self.heads: list[tuple[int, int, int]] = []
        """The level, the owner and the first output's id."""
        self.columns: list[Any] = [
            _TermList(each.framing) if type(each) is Received else [] for each in arguments
        ]

    def calls(self) -> Calls:
        arguments: list[Any] = []
        for form, column in zip(self._forms, self.columns, strict=True):
            if isinstance(column, _TermList):
                arguments.append(column.terms())
            elif form is not None:
                arguments.append(Versions(form, np.array(column, np.int64)))
            else:
                arguments.append(column if type(column[0]) is NoiseKey else np.array(column, np.float32))
        levels, owners, firsts = np.array(self.heads, np.int64).T
        return Calls(self._function, levels, owners, firsts, arguments)


class Program:
    """Collects operations."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.complete, self.model_form = layout.dense.complete, layout.dense.form
        self.occasion: Occasion = ("start",)
        """The engine keeps this up to date."""
        self._live: dict[int, tuple[str, Occasion, Form]] = {}
        self._next_id = self._top = 0
        self._owner_levels: dict[Scope, dict[int, int]] = {"node": {}, "link": {}, "server": {}}
        self._begin_window()

    def _begin_window(self) -> None:
        self._first_id, self._floor = self._next_id, self._top
        self._initializations: list[tuple[int, int]] = []
        self._trainings: list[tuple[int, ...]] = []
        self._rates: list[float] = []
        self._mixes: list[tuple[int, int, int]] = []
        self._terms = _TermList(self.layout.dense)
        self._calls: dict[Function, _CallList] = {}

    def cut(self) -> Window:
        """Hands over everything since the last cut."""
        window = Window(
            range(self._first_id, self._next_id),
            np.array(list(self._live), np.int64),
            self._initializations,
            Trainings(*np.array(self._trainings, np.int64).reshape(-1, 8).T, np.array(self._rates)),  # type: ignore[call-arg]
            Mixes(*np.array(self._mixes, np.int64).reshape(-1, 3).T, self._terms.terms()),  # type: ignore[call-arg]
            [each.calls() for each in self._calls.values()],
        )
        self._begin_window()
        return window

    def live_versions(self) -> dict[str, tuple[int, Form]]:
        """The id and form of each version in use, from the oldest, by a name that says what it is."""
        seen: Counter[str] = Counter()
        named = {}
        for id, (role, occasion, form) in list(self._live.items()):
            name = f"{' '.join(map(str, occasion))}: {role}"
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = id, form
        return named

    def _version(self, level: int, form: Form, role: str, occasion: Occasion | None = None) -> Version:
        id, self._next_id = self._next_id, self._next_id + 1
        if level > self._top:
            self._top = level
        self._live[id] = role, occasion or self.occasion, form
        return Version(id, level, form, self._live)

    def initialize(self, key: int) -> Version:
        out = self._version(self._floor, self.model_form, "initial model", ("node", key))
        self._initializations.append((out.id, key))
        return out

    def train(
        self, node: int, count: int, lr: float, start: Version, flip_labels: bool, correction: Version | None
    ) -> tuple[Version, Version | None]:
        """The trained model and, with a `correction` to add to each gradient, their corrected mean.

        `count` is how often the node has trained before, which fixes its minibatches and its noise.
        """
        levels, form = self._owner_levels["node"], self.model_form
        level = max(self._floor, start.level, levels.get(node, 0), correction.level if correction else 0)
        levels[node] = level = (level // LEVELS_PER_WAVE + 1) * LEVELS_PER_WAVE
        gradient = self._version(level, form, "mean gradient") if correction else None
        out = self._version(level, form, "trained model")
        corrected = (correction.id, gradient.id) if correction and gradient else (NONE, NONE)
        self._trainings.append((level, out.id, node, count, start.id, flip_labels, *corrected))
        self._rates.append(lr)
        return out, gradient

    def mix(
        self,
        parts: Sequence[Part],
        weights: list[float] | NDArray[np.float64],
        statistics: Version | None = None,
        occasion: Occasion | None = None,
    ) -> Version:
        """The weighted sum of the parts, with a weight for each part or an array of parts by chunks.

        A mix that is not convex copies its statistics from `statistics`. One that is made outside a step
        gives its `occasion`.
        """
        level = self._floor if statistics is None else max(self._floor, statistics.level)
        level = self._terms.add(parts, weights, level) + 1
        out = self._version(level, self.model_form, "mix", occasion)
        self._mixes.append((level, out.id, NONE if statistics is None else statistics.id))
        return out

    def whole(self, model: Version) -> Part:
        return Part(model, self.complete)

    def stretch(self, start: Version, end: Version, gain: Any) -> Version:
        """start + gain (end - start), with the statistics of `end`. `gain` is a number, or one per chunk."""
        weights = np.array([1 - gain, gain]) if isinstance(gain, np.ndarray) else [1 - gain, gain]
        return self.mix([self.whole(start), self.whole(end)], weights, statistics=end)

    def apply(
        self, function: Function, owner: int, *arguments: Version | Received | NoiseKey | float
    ) -> list[Version]:
        """Calls the function for one node, link or server, after that owner's earlier operations."""
        if (calls := self._calls.get(function)) is None:
            calls = self._calls[function] = _CallList(function, arguments)
        levels = self._owner_levels[function.scope]
        level = max(self._floor, levels.get(owner, 0))
        for column, argument in zip(calls.columns, arguments, strict=True):
            if type(argument) is Version:
                column.append(argument.id)
                if argument.level > level:
                    level = argument.level
            elif type(argument) is Received:
                level = column.add(argument.parts, argument.weights or [1.0] * len(argument.parts), level)
            else:
                column.append(argument)
        levels[owner] = level = level + 1
        if level > self._top:
            self._top = level
        calls.heads.append((level, owner, self._next_id))
        return [self._version(level, form, function.name) for form in function.outputs]
