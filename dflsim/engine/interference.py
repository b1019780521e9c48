"""Which slots are busy at each node, as masks with a bit for each slot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dflsim.core.framing import packed_rows
from dflsim.core.ragged import Integers
from dflsim.network.graph import Graph


@dataclass(slots=True, eq=False)
class _Ear:
    """A node hears itself too, since it cannot receive while it sends."""

    node: int
    senders: set[int] = field(default_factory=set)
    base: int = 0
    """The slot of the masks' lowest bit."""
    once: int = 0
    twice: int = 0
    """The slots in which at least so many of its senders transmit."""


class _Use(NamedTuple):
    first: int
    slots: Integers
    mask: int
    """Both are counted from the first slot."""


class Interference:
    def __init__(self, graph: Graph) -> None:
        self._ears = [_Ear(node, {node}) for node in range(len(graph.names))]
        self._listeners = [[ear] for ear in self._ears]
        self._uses: dict[int, _Use] = {}
        self._floor = self._longest = 0
        """No transmission that is under way began before the floor, so masks can forget what did."""
        if graph.contacts is None:
            for source, target in zip(graph.sources.tolist(), graph.targets.tolist(), strict=True):
                self.switch(source, target, True, 0)

    def start(self, node: int, first: int, slots: Integers, mask: int) -> None:
        self._uses[node] = _Use(first, slots, mask)
        self._longest = max(self._longest, mask.bit_length())
        self._floor = max(self._floor, first - self._longest)
        self._mark(self._listeners[node], mask << (first - self._floor))

    def stop(self, node: int, slot: int) -> list[int]:
        """The node is silent from this slot on. Returns those for whom that is sooner than expected."""
        use = self._uses.pop(node)
        if use.first + use.mask.bit_length() <= slot:
            return []
        return [self._hear_anew(ear, slot) for ear in self._listeners[node]]

    def switch(self, source: int, target: int, in_reach: bool, slot: int) -> list[int]:
        """From this slot on, the target hears the source or does not. Returns it if that matters now."""
        ear = self._ears[target]
        if in_reach:
            ear.senders.add(source)
            self._listeners[source].append(ear)
        else:
            ear.senders.remove(source)
            self._listeners[source].remove(ear)
        return [self._hear_anew(ear, slot)] if source in self._uses else []

    def quiet_from(self, node: int) -> int:
        """The slot after the last in which the node hears any transmission that has begun."""
        ear = self._ears[node]
        return ear.base + ear.once.bit_length()

    def collided(self, node: int, chunks: int, receivers: Sequence[int]) -> list[int]:
        first, slots, mask = self._uses[node]
        if chunks < len(slots):
            slots, mask = slots[:chunks], mask & ((1 << int(slots[chunks])) - 1)
        hits = [(ear.twice >> (first - ear.base)) & mask for ear in map(self._ears.__getitem__, receivers)]
        if mask.bit_length() == chunks or not any(hits):
            return hits
        by_chunk = packed_rows(hits, mask.bit_length())[:, slots >> 3] & (1 << (slots & 7))
        data, width = np.packbits(by_chunk, axis=1, bitorder="little").tobytes(), (chunks + 7) // 8
        return [int.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]

    def _mark(self, ears: Iterable[_Ear], mask: int) -> None:
        """`mask` is counted from the floor."""
        floor = self._floor
        for ear in ears:
            once = ear.once >> (floor - ear.base)
            ear.twice = ear.twice >> (floor - ear.base) | once & mask
            ear.once, ear.base = once | mask, floor

    def _hear_anew(self, ear: _Ear, slot: int) -> int:
        """Keeps what the ear heard before this slot, and works out the rest again. Returns its node."""
        self._mark([ear], 0)
        past = (1 << (slot - self._floor)) - 1
        ear.once &= past
        ear.twice &= past
        for use in map(self._uses.__getitem__, ear.senders & self._uses.keys()):
            self._mark([ear], use.mask << (use.first - self._floor) & ~past)
        return ear.node
