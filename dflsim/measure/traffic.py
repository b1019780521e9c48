"""What crossed each link, and the exact Age of Information that follows."""

import hashlib
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Framing, unpack
from dflsim.core.messages import SECOND
from dflsim.engine.timeline import Log

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def share(part: NDArray[np.number], whole: NDArray[np.number]) -> Floats:
    """Empty (NaN) where there is no whole."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole != 0)


def turns(links: Integers) -> Integers:
    """For each delivery, how many came before it on its link."""
    order, numbers = np.argsort(links, kind="stable"), np.empty_like(links)
    numbers[order] = np.arange(len(links)) - np.searchsorted(links[order], links[order])
    return numbers


class EventsHash:
    """Of every step, transfer and mask. It does not depend on where windows end."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256() for _ in range(3)]

    def update(self, log: Log) -> Integers:
        """Returns the transfers' links, sending times and arrival times, which it lines up anyway."""
        table = np.fromiter(chain.from_iterable([each[:3] for each in log.transfers]), "<i8").reshape(-1, 3)
        self._parts[0].update(np.fromiter(chain.from_iterable(log.steps), "<i8").tobytes())
        self._parts[1].update(table.tobytes())
        self._parts[2].update(b"%x," * len(table) % tuple([each[3] for each in log.transfers]))
        return table.T

    def copy(self) -> "EventsHash":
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
        self.sums[0, links] += jumps
        self.sums[1, links] += jumps * times

    def age(self, now: float) -> Floats:
        return now - self.sums[0]

    def area(self, now: float) -> Floats:
        return now * now / 2 - now * self.sums[0] + self.sums[1]


class Traffic:
    """Observes the log. The ages of sparse messages' coordinates are unknown until `chunk_age` gets them."""

    def __init__(self, links: int, framing: Framing) -> None:
        self._framing = framing
        self.steps = 0
        self.chunks, self.chunks_delivered, self.bytes_delivered = np.zeros((3, links), np.int64)
        self.message_age, self.chunk_age = Sawtooth(links), Sawtooth(links)
        self._peak_sum, self._peaks, self.highest_peak = np.zeros((3, links))
        self._newest = np.zeros(links)
        self._chunk_stamps = np.zeros((links, 0 if framing.sparse else framing.model_chunks))
        self.events = EventsHash()
        if framing.sparse:
            self.chunk_age.sums[:] = np.nan

    @property
    def peak_age(self) -> Floats:
        return share(self._peak_sum, self._peaks)

    def observe(self, log: Log) -> None:
        self.steps += len(log.steps)
        table = self.events.update(log)
        if not log.transfers:
            return
        masks, payloads = [each[3] for each in log.transfers], [each[4] for each in log.transfers]
        links, (sent, times) = table[0], table[1:] / SECOND
        kinds = [payload.framing if payload.auxiliary else None for payload in payloads]
        for auxiliary in dict.fromkeys(kinds):
            framing, chosen = auxiliary or self._framing, [kind is auxiliary for kind in kinds]
            rows, arrived = np.flatnonzero(chosen), unpack(list(compress(masks, chosen)), framing.chunks)
            np.add.at(self.chunks, links[rows], framing.chunks)
            np.add.at(self.chunks_delivered, links[rows], np.count_nonzero(arrived, 1))
            np.add.at(self.bytes_delivered, links[rows], np.einsum("mc,c->m", arrived, framing.sizes))
            if auxiliary is None:
                arrived = arrived[:, : framing.model_chunks]
                heard = arrived.any(1)
                fresh = rows[heard]
                self._age(links[fresh], sent[fresh], times[fresh], arrived[heard])

    def _age(self, links: Integers, sent: Floats, times: Floats, arrived: NDArray[np.bool_]) -> None:
        """Takes every link's first delivery at once, then every link's second, and so on."""
        turn = turns(links)
        for rows in np.split(np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1]):
            these, stamp, now = links[rows], sent[rows], times[rows]
            if not self._framing.sparse:
                old = self._chunk_stamps[these]
                self._chunk_stamps[these] = new = np.maximum(old, arrived[rows] * stamp[:, None])
                self.chunk_age.jump(these, (new - old).mean(1), now)
            newest = self._newest[these]
            peaks = (stamp > newest) * (now - newest)
            self._peak_sum[these] += peaks
            self._peaks[these] += stamp > newest
            self.highest_peak[these] = np.maximum(self.highest_peak[these], peaks)
            self._newest[these] = np.maximum(newest, stamp)
            self.message_age.jump(these, self._newest[these] - newest, now)
