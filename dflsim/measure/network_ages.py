"""End-to-end ages: how old the newest step of one node is that has entered another's model, by any path.

Every version gets, for each origin, the time of that origin's newest step among all that it is made from.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dflsim.core.messages import SECOND
from dflsim.core.streams import stream
from dflsim.core.window import Terms, Versions, Window
from dflsim.measure.traffic import Floats, Integers, Sawtooth, earlier_values

PAIRS = 64**2
LEAST_ORIGINS = 16


def choose_origins(trains: NDArray[np.bool_], periods: Floats, wanted: int | None, seed: int) -> Integers:
    """Nodes that train. A sample is spread evenly over their periods, which decide much of the age."""
    nodes = stream(seed, "origins").permutation(np.flatnonzero(trains))
    count = min(len(nodes), max(LEAST_ORIGINS, PAIRS // len(trains)) if wanted is None else wanted)
    places = (2 * np.arange(count) + 1) * len(nodes) // (2 * count)
    return nodes[np.argsort(periods[nodes], kind="stable")][places]


class NetworkAges:
    def __init__(self, nodes: int, origins: Integers) -> None:
        self._columns = np.full(nodes, -1)
        self._columns[origins] = np.arange(len(origins))
        self._others = len(origins) - (self._columns >= 0)
        self._ids, self._stamps = np.empty(0, np.int64), np.empty((0, len(origins)), np.float32)
        """Of the versions that are in use."""
        self._means, self._age = np.zeros(nodes), Sawtooth(nodes)
        """Over the other origins, for each node's model."""

    def by_node(self, now: float) -> Floats:
        """The time average, over the origins, of what each node has of them."""
        return np.where(self._others > 0, self._age.area(now) / (now or 1), np.nan)

    def mean(self, now: float) -> float:
        pairs = self._others.sum()
        return float((np.nan_to_num(self.by_node(now)) * self._others).sum() / pairs) if pairs else np.nan

    def observe(self, window: Window, steps: Integers, aggregations: Integers) -> None:
        """The rows of `steps` and `aggregations` are those of the log."""
        if not self._stamps.shape[1]:
            return
        old, made = self._ids, window.made
        stamps = np.zeros((len(old) + len(made), self._stamps.shape[1]), np.float32)
        stamps[: len(old)] = self._stamps

        def rows(ids: Integers) -> Integers:
            found = ids + (len(old) - made.start)
            earlier = np.flatnonzero(ids < made.start)
            found[earlier] = old.searchsorted(ids[earlier])
            return found

        # An origin trains once at each of its steps.
        own = self._columns[window.trainings.nodes]
        of_origins = self._columns[steps[:, 1]] >= 0
        times = steps[of_origins, 0] / SECOND
        stamps[rows(window.trainings.outs[own >= 0]), own[own >= 0]] = times
        levels, outs, inputs = map(np.concatenate, zip(*_inputs(window), strict=True))
        if len(levels):
            levels -= levels.min()
            order = np.argsort(levels.astype(np.min_scalar_type(levels.max())), kind="stable")
            _spread(stamps, levels[order], rows(outs[order]), rows(inputs[order]))

        times, nodes, models = aggregations[np.argsort(aggregations[:, 1], kind="stable")].T
        held, own = stamps.take(rows(models), 0), self._columns[nodes]
        held[np.flatnonzero(own >= 0), own[own >= 0]] = 0
        means = held.sum(1, dtype=float) / np.maximum(self._others[nodes], 1)
        self._age.jump(nodes, means - earlier_values(nodes, means, self._means), times / SECOND)
        self._ids, self._stamps = window.live, stamps.take(rows(window.live), 0)


def _inputs(window: Window) -> Iterator[tuple[Integers, Integers, Integers]]:
    """The level, the output and the input, for all that the window's operations read."""
    trainings, mixes = window.trainings, window.mixes
    yield trainings.levels, trainings.outs, trainings.starts
    operations, models = _used(mixes.terms)
    yield mixes.levels[operations], mixes.outs[operations], models
    for calls in window.calls:
        read = [_used(each) for each in calls.arguments if isinstance(each, Terms)]
        read += [
            (np.arange(len(each.ids)), each.ids) for each in calls.arguments if isinstance(each, Versions)
        ]
        if read and (outputs := len(calls.function.outputs)):
            operations, models = map(np.concatenate, zip(*read, strict=True))
            order = np.argsort(operations, kind="stable")
            for output in range(outputs):
                yield (
                    calls.levels[operations[order]],
                    calls.first_outs[operations[order]] + output,
                    models[order],
                )


def _used(terms: Terms) -> tuple[Integers, Integers]:
    """The operation and the version of each term, except for messages that are given no weight."""
    used = np.flatnonzero(terms.weights.any(1) | (terms.links < 0))
    return terms.operations[used], terms.models[used]


def _spread(stamps: NDArray[np.float32], levels: Integers, outs: Integers, inputs: Integers) -> None:
    """Level by level, raises each output's stamps to the highest of its inputs', which lie side by side."""
    starts = np.flatnonzero(np.diff(outs, prepend=-1, append=-1))
    bounds = np.flatnonzero(np.diff(levels[starts[:-1]], prepend=-1, append=-1)).tolist()
    outs = outs[starts[:-1]]
    for first, stop in pairwise(bounds):
        these, begin = outs[first:stop], starts[first]
        read = stamps.take(inputs[begin : starts[stop]], 0)
        if len(read) > len(these):
            read = np.maximum.reduceat(read, starts[first:stop] - begin)
        stamps[these] = np.maximum(read, stamps.take(these, 0), out=read)
