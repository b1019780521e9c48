"""Messages of several named vectors: how they are packed, and what their receivers see of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from dflsim.core.framing import Framing, Layout, Section
from dflsim.core.functions import Arrivals, Tensors
from dflsim.errors import InputError
from dflsim.methods.declared import Named, checked


class Vectors:
    """The first vector and the model's statistics, then each other vector in chunks of its own."""

    def __init__(self, lengths: Mapping[str, int], layout: Layout, declared_in: str) -> None:
        self.first, *others = lengths
        self._lengths, self._layout, self._declared_in = lengths, layout, declared_in
        if lengths[self.first] != layout.parameters:
            raise InputError(f"aggregator: the first of `{declared_in}` must be as long as the parameters")
        beside = [Section(lengths[name]) for name in others]
        self.framing = Framing([Section(layout.length)], layout.chunk_bytes, beside=beside)
        starts = accumulate([lengths[name] for name in others], initial=layout.length)
        self.columns = Named(declared_in, {self.first: slice(0, layout.parameters)})
        self.columns.update(
            {name: slice(at, at + lengths[name]) for name, at in zip(others, starts, strict=False)}
        )
        self.statistics = slice(layout.parameters, layout.length)

    def chunks_of(self, name: str) -> int:
        """The mask of a vector's chunks."""
        chunks = self.framing.sections[list(self.columns.values()).index(self.columns[name])][0]
        return (1 << chunks.stop) - (1 << chunks.start)

    def columns_of_chunks(self, name: str) -> slice:
        """All that a vector's chunks hold, which for the first includes the statistics."""
        return slice(0, self._layout.length) if name == self.first else self.columns[name]

    def checked(self, vectors: Any, rows: int, hook: str) -> Iterator[Tensor]:
        """What a method's hook has returned, in order."""
        if not isinstance(vectors, Mapping) or vectors.keys() != self._lengths.keys():
            raise InputError(
                f"aggregator: {hook}() must return a dict with the keys in `{self._declared_in}`: "
                + ", ".join(self._lengths)
            )
        for name, length in self._lengths.items():
            yield checked(vectors[name], (rows, length), f"aggregator: '{name}' from {hook}()")

    def packed(self, first: Tensor, models: Tensor, others: list[Tensor]) -> Tensor:
        """The statistics are those of `models`."""
        if not others and not self._layout.statistics:
            return first
        return torch.cat([first, models[:, self.statistics], *others], 1)

    def unpacked(self, packed: Tensor) -> Tensors:
        return Named(self._declared_in, {name: packed[:, at] for name, at in self.columns.items()})


class Messages:
    """What a wave of receivers has got, with a row for each message. What was lost cannot be read."""

    def __init__(self, arrivals: Arrivals, vectors: Vectors, sent_weight: Tensor | None = None) -> None:
        """`sent_weight` is that of all sparse messages, including those that were lost whole."""
        self._arrivals, self._vectors, self._sent_weight = arrivals, vectors, sent_weight
        self.receivers = arrivals.receivers
        """For each message, the row of its receiver."""
        self.weights = arrivals.weights
        """A column with each message's weight."""

    def __len__(self) -> int:
        return len(self.receivers)

    def __iter__(self) -> Iterator[None]:
        raise TypeError("the inbox holds a whole wave's messages as tensors; use values(name) or mean(name)")

    def last_row(self) -> Messages:
        """Those of the wave's last receiver."""
        arrivals = self._arrivals
        own = arrivals.receivers == arrivals.owners - 1
        rows = {name: getattr(arrivals, name)[own] for name in ("weights", "chunks", "padded")}
        return Messages(replace(arrivals, owners=1, receivers=self.receivers[own] * 0, **rows), self._vectors)

    def values(self, name: str) -> Tensor:
        """Each message's vector, with zeros where nothing arrived."""
        return self._values[:, self._vectors.columns[name]].where(self.arrived(name) > 0, 0)

    def arrived(self, name: str) -> Tensor:
        """1 for each entry that arrived, and 0 for the others."""
        return self._by_entry(self._marks, self._vectors.columns[name]).clone()

    def by_receiver(self, rows: Tensor) -> Tensor:
        """Adds up a tensor that has a row for each message into one that has a row for each receiver."""
        return rows.new_zeros(self._arrivals.owners, *rows.shape[1:]).index_add_(0, self.receivers, rows)

    def sum(self, name: str) -> Tensor:
        """The plain sum of what arrived."""
        return self._summed(self._marks, self._vectors.columns[name])

    def mean(self, name: str, own: Tensor | None = None) -> Tensor:
        """Each entry's weighted mean over the messages that have it, and `own` at weight 1. Of none, 0.

        A sparse upload stands for zero at every entry that it left out or lost.
        """
        sums, weights = self._weighted(self._vectors.columns[name])
        if self._sent_weight is not None:
            weights = self._sent_weight
        return _mean(sums, weights, 0.0) if own is None else sums.add_(own).div_(weights + 1)

    def with_statistics(self, parameters: Tensor, models: Tensor, own_weight: float) -> Tensor:
        """Whole models. Their statistics are a mean whatever the method, so that variances stay positive."""
        if not (own := models[:, self._vectors.statistics]).numel():
            return parameters
        sums, weights = self._weighted(self._vectors.statistics)
        return torch.cat([parameters, _mean(sums + own_weight * own, weights + own_weight, own)], 1)

    @cached_property
    def _by_chunk(self) -> bool:
        """Whether each chunk holds a fixed run of values, which spares most work on single entries."""
        framing = self._arrivals.framing
        return not framing.sparse and framing.decodable is None

    def _spread(self, entries: Tensor) -> Tensor:
        """Puts a sparse message's entries at their coordinates."""
        if (indices := self._arrivals.indices) is None:
            return entries
        return entries.new_zeros(len(entries), self._vectors.framing.form.length).scatter_(
            1, indices, entries
        )

    @cached_property
    def _values(self) -> Tensor:
        return self._spread(self._arrivals.values)

    @cached_property
    def _marks(self) -> Tensor:
        """1 for what arrived, by chunk if possible and otherwise by coordinate."""
        return self._arrivals.chunks if self._by_chunk else self._spread(self._arrivals.arrived)

    def _by_entry(self, numbers: Tensor, columns: slice) -> Tensor:
        """From the form of `_marks` to a number for each of these columns."""
        return (
            over_entries(self._arrivals.framing, numbers, columns) if self._by_chunk else numbers[:, columns]
        )

    def _summed(self, weights: Tensor, columns: slice) -> Tensor:
        return self.by_receiver(self._values[:, columns] * self._by_entry(weights, columns))

    def _weighted(self, columns: slice) -> tuple[Tensor, Tensor]:
        """The weighted sums, and the sums of their weights."""
        weights = self._marks * self.weights
        return self._summed(weights, columns), self._by_entry(self.by_receiver(weights), columns)


def over_entries(framing: Framing, by_chunk: Tensor, columns: slice) -> Tensor:
    """Repeats each chunk's number over its entries, for columns that lie in one section."""
    start, sections = columns.start, iter(framing.sections)
    while start >= (section := next(sections))[2]:
        start -= section[2]
    chunks, capacity, _ = section
    first, skipped = divmod(start, capacity)
    entries = by_chunk[:, chunks][:, first:, None].expand(-1, -1, capacity).flatten(1)
    return entries[:, skipped : skipped + columns.stop - columns.start]


def _mean(sums: Tensor, weights: Tensor, otherwise: Any) -> Tensor:
    return (sums / weights).where(weights > 0, otherwise)
