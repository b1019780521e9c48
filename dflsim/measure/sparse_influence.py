"""Influence under sparse messages.

Given the coordinates that were chosen, each coordinate is linear in the updates. So one backward pass finds
the slopes of the mean model with respect to each node's model, its unsent updates, and its packets.
"""

import pickle
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Framing, Layout
from dflsim.core.functions import Aside, Merges, Sends
from dflsim.core.streams import stream
from dflsim.core.window import NONE, Calls, Integers, Terms, Versions, Window
from dflsim.measure.choices import MOST_BYTES_IN_MEMORY, Choices
from dflsim.measure.traffic import Floats

ENTRIES_PER_CHUNK = 2
"""For each of `record.influence_chunks`, a packet holds this many sampled coordinates on average."""


class _Sent(NamedTuple):
    """Has a row for each packet that one level makes."""

    rule: Sends
    owners: Integers
    packets: Integers
    kept: Floats
    updates: Floats
    """The factor on the step's update."""


class _Merged(NamedTuple):
    """Has a row for each packet that one level reads."""

    rule: Merges
    owners: Integers
    packets: Integers
    weights: Floats
    least_divisors: Floats
    masks: NDArray[np.uint8]


class SparseInfluence:
    """Records what functions declare as their `effect`. The record spills to disk, so memory stays flat."""

    def __init__(self, layout: Layout, framing: Framing, nodes: int, chunks: int, seed: int) -> None:
        count = layout.parameters
        self._sample = min(
            count, ENTRIES_PER_CHUNK * chunks * count // (framing.form.length - layout.statistics)
        )
        coordinates = stream(seed, "influence").choice(count, self._sample, replace=False)
        self.choices = Choices(framing, layout.length, coordinates)
        self._record = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._windows: list[tuple[int, float]] = []
        self._models = np.full(nodes, NONE)
        """The id of each owner's newest model."""
        self._ids = self._numbers = np.empty(0, np.int64)
        """Of the packets that are in use."""
        self._packets, self._linear = 0, chunks > 0

    def close(self) -> None:
        self._record.close()
        self.choices.close()

    def observe(self, window: Window, now: float) -> None:
        calls = [each for each in window.calls if not isinstance(each.function.effect, Aside)]
        sends = [each for each in calls if isinstance(each.function.effect, Sends)]
        self.choices.unread = made = np.empty(0, np.int64)
        self._linear = self._linear and all(each.function.effect for each in calls) and _plain(window, sends)
        if not self._linear or not calls:
            return
        self.choices.unread = made = np.sort(np.concatenate([made, *(each.first_outs for each in sends)]))
        first, self._packets = self._packets, self._packets + len(made)
        self._ids = np.concatenate([self._ids, made])
        self._numbers = np.concatenate([self._numbers, np.arange(first, self._packets)])
        parts = [self._rows(each, window) for each in calls]
        self._windows.append((self._record.seek(0, 2), now))
        pickle.dump((self._numbers.min(initial=first), first, self._packets, parts), self._record)
        in_use = np.isin(self._ids, window.live, assume_unique=True)
        self._ids, self._numbers = self._ids[in_use], self._numbers[in_use]

    def _rows(self, calls: Calls, window: Window) -> tuple[Integers, _Sent | _Merged]:
        """The level of each row, and the rows."""
        rule, count = calls.function.effect, len(calls.owners)
        numbers = [each.astype(float) for each in calls.arguments if isinstance(each, np.ndarray)]
        if isinstance(rule, Sends):
            packets = self._numbers[self._ids.searchsorted(calls.first_outs)]
            updates = np.isin(_ends(calls), window.trainings.outs).astype(float)
            return calls.levels, _Sent(rule, calls.owners, packets, numbers[0] * rule.remembers, updates)
        assert isinstance(rule, Merges)
        np.maximum.at(self._models, calls.owners, calls.first_outs)
        (terms,) = (each for each in calls.arguments if isinstance(each, Terms))
        least = np.maximum(1, numbers[0]) if rule.has_divisor else np.ones(count)
        packets, call = self._numbers[self._ids.searchsorted(terms.models)], terms.operations
        return calls.levels[call], _Merged(
            rule, calls.owners[call], packets, terms.weights[:, 0], least[call], terms.masks
        )

    def update_weights(self, final: Sequence[int], times: Sequence[float]) -> Floats | None:
        """As `Influence` has them. None if they cannot be known."""
        if not self._linear or self.choices.packets != self._packets:
            return None
        ids = np.sort(final)
        holders = ids.searchsorted(self._models, "right") - ids.searchsorted(self._models)
        slopes = _Slopes(holders / len(final), self._sample)
        totals = np.zeros((len(times), len(holders)))
        for position, end in reversed(self._windows):
            slopes.updates = totals[bisect_left(times, end)]
            self._record.seek(position)
            oldest, first, stop, parts = pickle.load(self._record)
            slopes.load(oldest, *self.choices.read(oldest, stop))
            waves = [wave for levels, rows in parts for wave in _by_level(levels, rows)]
            for _, rows in sorted(waves, key=lambda wave: -wave[0]):
                slopes.undo_sending(rows) if isinstance(rows, _Sent) else slopes.undo_merging(rows)
            slopes.drop_from(first)
        return totals.cumsum(0) / self._sample


def _ends(sends: Calls) -> Integers:
    ends = sends.arguments[-1]
    assert isinstance(ends, Versions)
    return ends.ids


def _plain(window: Window, sends: Sequence[Calls]) -> bool:
    """Whether updates go nowhere but into packets."""
    ends = np.concatenate([[], *map(_ends, sends)])
    return not len(window.mixes.outs) and bool(np.isin(window.trainings.outs, ends).all())


def _by_level(levels: Integers, rows: _Sent | _Merged) -> list[tuple[int, _Sent | _Merged]]:
    order = np.argsort(levels, kind="stable")
    distinct, starts = np.unique(levels[order], return_index=True)
    return [
        (level, type(rows)._make([rows.rule, *(column[part] for column in rows[1:])]))
        for level, part in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
    ]


class _Slopes:
    """The state of the backward pass. Its work grows with the entries, and not with the sample."""

    def __init__(self, shares: Floats, sample: int) -> None:
        self._sample, self._models = sample, shares.repeat(sample)
        self._unsent, self._sums = np.zeros_like(self._models), np.zeros_like(self._models)
        self._unsent_by_node, self.updates = np.zeros_like(shares), np.zeros_like(shares)
        self._entries = np.empty(0)

    def load(self, oldest: int, bounds: Integers, slots: Integers, chunks: Integers) -> None:
        """Takes on the packets from `oldest` on, of which the last may have slopes already."""
        self._oldest, self._bounds, self._slots, self._chunks = oldest, bounds, slots, chunks
        self._entries = np.pad(self._entries, (len(slots) - len(self._entries), 0))

    def drop_from(self, packet: int) -> None:
        self._entries = self._entries[: self._bounds[packet - self._oldest]]

    def _entries_of(self, packets: Integers) -> tuple[Integers, Integers]:
        """The entries of all these packets, and for each which of them it is in."""
        starts = self._bounds[packets - self._oldest]
        counts = self._bounds[packets - self._oldest + 1] - starts
        rows = np.arange(len(packets)).repeat(counts)
        return np.arange(len(rows)) + (starts + counts - counts.cumsum())[rows], rows

    def undo_sending(self, sent: _Sent) -> None:
        entries, rows = self._entries_of(sent.packets)
        places, passed = (sent.owners * self._sample)[rows] + self._slots[entries], self._entries[entries]
        if sent.rule.absolute:
            self._models[places] += passed
        self._unsent_by_node[sent.owners] += np.bincount(
            rows, passed - self._unsent[places], len(sent.owners)
        )
        self._unsent[places] = passed
        self.updates[sent.owners] += sent.updates * self._unsent_by_node[sent.owners]
        if (sent.kept != 1).any():
            self._unsent.reshape(-1, self._sample)[sent.owners] *= sent.kept[:, None]
            self._unsent_by_node[sent.owners] *= sent.kept

    def undo_merging(self, merged: _Merged) -> None:
        entries, rows = self._entries_of(merged.packets)
        bits = np.unpackbits(merged.masks, bitorder="little").view(bool)
        arrived = np.flatnonzero(bits[rows * (8 * merged.masks.shape[1]) + self._chunks[entries]])
        entries, rows = entries[arrived], rows[arrived]
        places, weights = (merged.owners * self._sample)[rows] + self._slots[entries], merged.weights[rows]
        np.add.at(self._sums, places, weights)
        divisors = np.maximum(self._sums[places], merged.least_divisors[rows])
        self._sums[places] = 0
        passed = self._models[places] * weights * merged.rule.gain / divisors
        np.add.at(self._entries, entries, passed)
        if merged.rule.absolute:
            np.subtract.at(self._models, places, passed)
