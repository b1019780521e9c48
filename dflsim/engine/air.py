"""When each radio may transmit. A whole transmission gets its slots at once, so a chunk costs no event."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Framing, pack
from dflsim.core.messages import SECOND
from dflsim.core.ragged import Integers
from dflsim.core.streams import stream
from dflsim.engine.interference import Interference
from dflsim.engine.links import Link
from dflsim.engine.timeline import ACCESS, Timeline
from dflsim.network import media
from dflsim.network.network import Network

Turn = Callable[[], None]


@dataclass(slots=True, eq=False)
class Burst:
    """The chunks of one transmission."""

    start: int
    sizes: Integers
    begins: NDArray[np.float64]
    ends: NDArray[np.float64]
    """Of each chunk, in nanoseconds after the start."""
    bandwidth: float

    def finished(self, now: int) -> int:
        """How many of its chunks have ended."""
        return int(self.ends.searchsorted(now - self.start, "right"))

    def cost(self, chunks: int) -> tuple[int, int]:
        """The bytes of its first so many chunks, and their nanoseconds of airtime."""
        size = int(self.sizes[:chunks].sum())
        return size, round(size * 8 * SECOND / self.bandwidth)


class Air:
    """Radios that do not disturb one another, which is `broadcast`."""

    def __init__(self, timeline: Timeline, bandwidth: float) -> None:
        self._timeline, self._bandwidth = timeline, bandwidth

    def ask(self, node: int, turn: Turn) -> None:
        """Calls `turn` once the node may send its first chunk."""
        turn()

    def occupy(self, node: int, sizes: Integers, links: Iterable[Link]) -> Burst:
        """The node starts to send chunks of these sizes."""
        bandwidth, totals = min(self._bandwidth, *[link.bandwidth for link in links]), sizes.cumsum()
        begins, ends = (np.rint(each * (8 * SECOND / bandwidth)) for each in (totals - sizes, totals))
        return Burst(self._timeline.now, sizes, begins, ends, bandwidth)

    def collided(self, node: int, chunks: int, receivers: Sequence[int]) -> list[int]:
        """For each receiver, the mask of those of the node's first so many chunks that collided there."""
        return [0] * len(receivers)

    def release(self, node: int) -> None:
        """The node's transmission has ended, or is broken off."""

    def switch(self, source: int, target: int, in_reach: bool) -> None:
        """A contact starts or ends."""


class SlottedAir(Air):
    def __init__(self, timeline: Timeline, bandwidth: float, network: Network, framing: Framing) -> None:
        super().__init__(timeline, bandwidth)
        self._slot = max(1, round(int(framing.sizes.max()) * 8 * SECOND / bandwidth))
        self._nodes = network.node_count

    @property
    def _next_slot(self) -> int:
        """The first that starts now or later."""
        return -(-self._timeline.now // self._slot)

    def _at(self, slot: int, action: Turn) -> None:
        self._timeline.after(slot * self._slot - self._timeline.now, ACCESS).callbacks.append(
            lambda _: action()
        )

    def _burst(self, sizes: Integers, slots: Integers) -> Burst:
        """`slots` are counted from this one."""
        begins = slots.astype(np.float64) * self._slot
        return Burst(self._timeline.now, sizes, begins, begins + self._slot, self._bandwidth)


class Tdma(SlottedAir):
    def ask(self, node: int, turn: Turn) -> None:
        self._at(self._next_slot + (node - self._next_slot) % self._nodes, turn)

    def occupy(self, node: int, sizes: Integers, links: Iterable[Link]) -> Burst:
        return self._burst(sizes, np.arange(0, len(sizes) * self._nodes, self._nodes))


class ContendedAir(SlottedAir):
    def __init__(self, timeline: Timeline, bandwidth: float, network: Network, framing: Framing) -> None:
        super().__init__(timeline, bandwidth, network, framing)
        self._interference = Interference(network.graph)
        self._rngs = [stream(network.seed, "medium", node) for node in range(self._nodes)]

    def collided(self, node: int, chunks: int, receivers: Sequence[int]) -> list[int]:
        return self._interference.collided(node, chunks, receivers)

    def release(self, node: int) -> None:
        self._fall_silent(self._interference.stop(node, self._next_slot))

    def switch(self, source: int, target: int, in_reach: bool) -> None:
        self._fall_silent(self._interference.switch(source, target, in_reach, self._next_slot))

    def _fall_silent(self, listeners: Iterable[int]) -> None:
        """These nodes may hear less than they expected to."""


class Aloha(ContendedAir):
    def __init__(self, probability: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._probability = probability

    def ask(self, node: int, turn: Turn) -> None:
        self._at(self._next_slot + int(self._rngs[node].geometric(self._probability)) - 1, turn)

    def occupy(self, node: int, sizes: Integers, links: Iterable[Link]) -> Burst:
        slots = np.zeros(len(sizes), np.int64)
        self._rngs[node].geometric(self._probability, len(sizes) - 1).cumsum(out=slots[1:])
        used = np.zeros(slots[-1] + 1, bool)
        used[slots] = True
        self._interference.start(node, self._next_slot, slots, pack(used))
        return self._burst(sizes, slots)


class Csma(ContendedAir):
    """Of the nodes that could start in one slot, the one that has waited longest goes first."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._waiting: dict[int, tuple[int, float, int, Turn]] = {}
        self._listening: dict[int, set[int]] = {}
        """By slot, the waiting nodes that may find it free."""

    def ask(self, node: int, turn: Turn) -> None:
        self._waiting[node] = self._next_slot, self._rngs[node].random(), node, turn
        self._listen(node, self._next_slot)

    def occupy(self, node: int, sizes: Integers, links: Iterable[Link]) -> Burst:
        slots = np.arange(len(sizes))
        self._interference.start(node, self._next_slot, slots, (1 << len(sizes)) - 1)
        return self._burst(sizes, slots)

    def _fall_silent(self, listeners: Iterable[int]) -> None:
        for node in listeners:
            if node in self._waiting:
                self._listen(node, self._next_slot)

    def _listen(self, node: int, slot: int) -> None:
        if slot not in self._listening:
            self._listening[slot] = set()
            self._at(slot, partial(self._contend, slot))
        self._listening[slot].add(node)

    def _contend(self, slot: int) -> None:
        waiting = self._waiting
        for _, _, node, turn in sorted(
            [waiting[node] for node in self._listening.pop(slot) if node in waiting]
        ):
            if (quiet := self._interference.quiet_from(node)) > slot:
                self._listen(node, quiet)
            else:
                del waiting[node]
                turn()


def air_of(timeline: Timeline, network: Network, framing: Framing) -> Air:
    match network.medium:
        case media.Broadcast(bandwidth=limit):
            return Air(timeline, limit or math.inf)
        case media.Tdma(bandwidth=bandwidth):
            return Tdma(timeline, bandwidth, network, framing)
        case media.Aloha(bandwidth=bandwidth, probability=probability):
            return Aloha(probability, timeline, bandwidth, network, framing)
        case media.Csma(bandwidth=bandwidth):
            return Csma(timeline, bandwidth, network, framing)
    raise AssertionError(network.medium)
