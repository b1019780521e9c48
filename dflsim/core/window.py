"""A window of operations as arrays, with a row for each operation. Versions stand as their ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Form, Framing, packed_rows
from dflsim.core.functions import Function
from dflsim.core.noise import NoiseKey

Integers = NDArray[np.int64]

NONE = -1
"""Stands for no version, or no link."""


@dataclass(frozen=True)
class Terms:
    """The parts of many operations, with a row for each part."""

    framing: Framing
    counts: Integers
    """How many parts each operation has."""
    models: Integers
    fills: Integers
    links: Integers
    masks: NDArray[np.uint8]
    """A bit for each chunk."""
    weights: NDArray[np.float64]
    """One column, or one for each chunk."""

    @classmethod
    def of(
        cls, framing: Framing, counts: list[int], ids: list[int], masks: list[int], weights: list[Any]
    ) -> Self:
        """`ids` has the model, the fill and the link of one part after another."""
        models, fills, links = np.fromiter(ids, np.int64, len(ids)).reshape(-1, 3).T
        if all(type(each) is list for each in weights):
            table = np.fromiter(chain.from_iterable(weights), float, len(masks))[:, None]
        else:
            table = np.concatenate([_by_chunk(each, framing.chunks) for each in weights])
        return cls(
            framing,
            np.array(counts, np.int64),
            models,
            fills,
            links,
            packed_rows(masks, framing.chunks),
            table,
        )

    @cached_property
    def arrived(self) -> NDArray[np.bool_]:
        return np.unpackbits(self.masks, axis=1, count=self.framing.chunks, bitorder="little").view(bool)

    @cached_property
    def bounds(self) -> Integers:
        """Where each operation's parts begin, and where the last one's end."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    @property
    def operations(self) -> Integers:
        """The operation of each part."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def reordered(self, order: Integers) -> Terms:
        counts = self.counts[order]
        parts = np.arange(counts.sum()) + (self.bounds[order] - (np.cumsum(counts) - counts)).repeat(counts)
        columns = self.models, self.fills, self.links, self.masks, self.weights
        return Terms(self.framing, counts, *(column.take(parts, 0) for column in columns))  # type: ignore[arg-type]


def _by_chunk(weights: Any, chunks: int) -> NDArray[np.float64]:
    return np.array(weights)[:, None].repeat(chunks, 1) if type(weights) is list else weights


class Trainings(NamedTuple):
    levels: Integers
    outs: Integers
    nodes: Integers
    counts: Integers
    starts: Integers
    flips_labels: Integers
    corrections: Integers
    gradients: Integers
    rates: NDArray[np.float64]


class Mixes(NamedTuple):
    levels: Integers
    outs: Integers
    statistics: Integers
    terms: Terms


class Versions(NamedTuple):
    form: Form
    ids: Integers


class Calls(NamedTuple):
    """The calls of one function."""

    function: Function
    levels: Integers
    owners: Integers
    first_outs: Integers
    """A call's outputs have consecutive ids."""
    arguments: Sequence[Versions | Terms | NDArray[np.float32] | list[NoiseKey]]


class Window(NamedTuple):
    made: range
    """The ids of the versions that its operations make."""
    live: Integers
    """The ids, in order, of the versions that are still in use at its end."""
    initializations: list[tuple[int, int]]
    """The id of an initial model, and the key that it is drawn from."""
    trainings: Trainings
    mixes: Mixes
    calls: list[Calls]
