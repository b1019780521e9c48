"""What crossed each link, and the exact Age of Information that follows."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Framing, pack
from dflsim.core.messages import SECOND
from dflsim.engine.timeline import Log
from dflsim.measure.age_distribution import AgeDistribution
from dflsim.measure.held_chunks import HeldChunks, Words, bit_counts, words

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MOST_TEETH = 200


def share(part: NDArray[np.number], whole: NDArray[np.number]) -> Floats:
    """Empty (NaN) where there is no whole."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole != 0)


def earlier_values(owners: Integers, values: Floats, last: Floats) -> Floats:
    """For values that come by owner and time, each one's predecessor. `last` carries them between calls."""
    is_first = np.diff(owners, prepend=-1) != 0
    earlier, is_last = np.where(is_first, last[owners], np.roll(values, 1)), np.roll(is_first, -1)
    last[owners[is_last]] = values[is_last]
    return earlier


def table_of(rows: Iterable[tuple[int, ...]], width: int) -> Integers:
    return np.fromiter(chain.from_iterable(rows), "<i8").reshape(-1, width)


class EventsHash:
    """Of every step, transfer and mask. It does not depend on where windows end."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256() for _ in range(3)]

    def update(self, log: Log) -> tuple[Integers, Integers]:
        """Returns what it lines up anyway: the steps, and the transfers' links, sending and arrival times."""
        steps, table = table_of(log.steps, 2), table_of([each[:3] for each in log.transfers], 3)
        self._parts[0].update(steps.tobytes())
        self._parts[1].update(table.tobytes())
        self._parts[2].update(b"%x," * len(table) % tuple([each[3] for each in log.transfers]))
        return steps, table.T

    def copy(self) -> EventsHash:
        twin = EventsHash()
        twin._parts = [part.copy() for part in self._parts]
        return twin

    def hexdigest(self) -> str:
        return hashlib.sha256(b"".join(part.digest() for part in self._parts)).hexdigest()


class Sawtooth:
    """An age per link: now, less a sending time that jumps forward at deliveries and starts at 0."""

    def __init__(self, links: int) -> None:
        self.sums = np.zeros((2, links))
        """Of the jumps, and of each jump times its time. The area under the age follows exactly."""

    def jump(self, links: Integers, jumps: Floats, times: Floats) -> None:
        np.add.at(self.sums[0], links, jumps)
        np.add.at(self.sums[1], links, jumps * times)

    def age(self, now: float) -> Floats:
        return now - self.sums[0]

    def area(self, now: float) -> Floats:
        return now * now / 2 - now * self.sums[0] + self.sums[1]


class Traffic:
    """Observes the log. The ages of sparse messages' coordinates are unknown until `chunk_age` gets them."""

    def __init__(self, links: int, framing: Framing, thresholds: Sequence[float], watched: Integers) -> None:
        self._framing, self._model = framing, words([(1 << framing.model_chunks) - 1], framing.chunks)
        self.steps = 0
        self.chunks, self.chunks_delivered, self.bytes_delivered = np.zeros((3, links), np.int64)
        self.message_age, self.chunk_age = Sawtooth(links), Sawtooth(links)
        self._peak_sum, self._peaks, self.highest_peak = np.zeros((3, links))
        self._newest = np.zeros(links)
        self.distribution = AgeDistribution(thresholds)
        self.copies = None if framing.sparse else HeldChunks(links, self._model, self.distribution)
        self.teeth: dict[int, list[list[float]]] = {link: [] for link in watched.tolist()}
        """Each watched link's first deliveries: the time, the newest sending time, and the chunks' jump."""
        self.events = EventsHash()
        if framing.sparse:
            self.chunk_age.sums[:] = np.nan

    @property
    def peak_age(self) -> Floats:
        return share(self._peak_sum, self._peaks)

    def observe(self, log: Log) -> Integers:
        """Returns the log's steps as an array."""
        self.steps += len(log.steps)
        steps, table = self.events.update(log)
        masks, payloads = [each[3] for each in log.transfers], [each[4] for each in log.transfers]
        links, (sent, times) = table[0], table[1:] / SECOND
        kinds = [payload.framing if payload.auxiliary else None for payload in payloads]
        for auxiliary in dict.fromkeys(kinds):
            framing, chosen = auxiliary or self._framing, [kind is auxiliary for kind in kinds]
            rows, arrived = np.flatnonzero(chosen), words(list(compress(masks, chosen)), framing.chunks)
            np.add.at(self.chunks, links[rows], framing.chunks)
            for size in np.unique(framing.sizes).tolist():
                chunks = bit_counts(arrived & words([pack(framing.sizes == size)], framing.chunks))
                np.add.at(self.chunks_delivered, links[rows], chunks)
                np.add.at(self.bytes_delivered, links[rows], size * chunks)
            if auxiliary is None:
                arrived &= self._model
                if len(heard := np.flatnonzero(arrived.any(0))):
                    heard = heard[np.argsort(links[rows[heard]], kind="stable")]
                    fresh = rows[heard]
                    self._age(links[fresh], sent[fresh], times[fresh], arrived.take(heard, 1))
        return steps

    def _age(self, links: Integers, sent: Floats, times: Floats, arrived: Words) -> None:
        """The deliveries come by link and arrival."""
        # Complex numbers compare by their real part first, so the highest so far is that of one link.
        newest = np.maximum.accumulate(links + 1j * np.maximum(sent, self._newest[links])).imag
        before = earlier_values(links, newest, self._newest)
        is_newer = sent > before
        peaks = is_newer * (times - before)
        np.add.at(self._peak_sum, links, peaks)
        np.add.at(self._peaks, links, is_newer.astype(float))
        np.maximum.at(self.highest_peak, links, peaks)
        self.message_age.jump(links, newest - before, times)
        if self.copies is None:
            jumps = np.full(len(links), np.nan)
        else:
            jumps = self.copies.deliver(links, sent, times, arrived, np.flatnonzero(~is_newer))
            jumps /= self._framing.model_chunks
            self.chunk_age.jump(links, jumps, times)
        for link, teeth in self.teeth.items():
            if room := MOST_TEETH - len(teeth):
                rows = slice(*links.searchsorted([link, link + 1]))
                teeth += np.column_stack([times[rows], newest[rows], jumps[rows]])[:room].tolist()
