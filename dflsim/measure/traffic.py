"""What crossed each link, and the exact Age of Information that follows."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.core.framing import Framing, unpack
from dflsim.core.messages import SECOND, Payload
from dflsim.core.operations import Owner, Program, Tensors
from dflsim.core.scripting import scripted
from dflsim.engine.timeline import Log

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

AGES = "ages of link "


def share(part: NDArray[np.number], whole: NDArray[np.number]) -> Floats:
    """Empty (NaN) where there is no whole."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole != 0)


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
    """Observes the log. With `program`, the ages of sparse messages' coordinates are left to the compute."""

    def __init__(self, links: int, framing: Framing, program: Program | None) -> None:
        self._framing, self._program = framing, program
        self.steps = 0
        self.chunks, self.chunks_delivered, self.bytes_delivered = np.zeros((3, links), np.int64)
        self.message_age, self.chunk_age = Sawtooth(links), Sawtooth(links)
        self._peak_sum, self._peaks, self.highest_peak = np.zeros((3, links))
        self._newest = np.zeros(links)
        self._chunk_stamps = np.zeros((links, 0 if framing.sparse else framing.chunks))
        self._hashes = [hashlib.sha256() for _ in range(3)]
        if framing.sparse and program is None:
            self.chunk_age.sums[:] = np.nan

    @property
    def peak_age(self) -> Floats:
        return share(self._peak_sum, self._peaks)

    @property
    def events_hash(self) -> str:
        """Of every step, transfer and mask. It does not depend on where windows end."""
        return hashlib.sha256(b"".join(each.digest() for each in self._hashes)).hexdigest()

    def observe(self, log: Log) -> None:
        self.steps += len(log.steps)
        self._hashes[0].update(np.array(log.steps, "<i8").tobytes())
        if not log.transfers:
            return
        *columns, masks, payloads = zip(*log.transfers, strict=True)
        table = np.array(columns, "<i8")
        self._hashes[1].update(table.T.tobytes())
        self._hashes[2].update(b"".join([b"%x," % mask for mask in masks]))
        links, (sent, times) = table[0], table[1:] / SECOND
        kinds = [payload.framing if payload.auxiliary else None for payload in payloads]
        for auxiliary in dict.fromkeys(kinds):
            framing, chosen = auxiliary or self._framing, [kind is auxiliary for kind in kinds]
            rows, arrived = np.flatnonzero(chosen), unpack(list(compress(masks, chosen)), framing.chunks)
            np.add.at(self.chunks, links[rows], framing.chunks)
            np.add.at(self.chunks_delivered, links[rows], np.count_nonzero(arrived, 1))
            np.add.at(self.bytes_delivered, links[rows], np.einsum("mc,c->m", arrived, framing.sizes))
            if auxiliary is None:
                heard = arrived.any(1)
                fresh = rows[heard]
                self._age(links[fresh], sent[fresh], times[fresh], arrived[heard])
                if framing.sparse and self._program is not None:
                    self._age_coordinates(self._program, [log.transfers[row] for row in fresh])

    def _age(self, links: Integers, sent: Floats, times: Floats, arrived: NDArray[np.bool_]) -> None:
        """Takes every link's first delivery at once, then every link's second, and so on."""
        order = np.argsort(links, kind="stable")
        turns = np.arange(len(links)) - np.searchsorted(links[order], links[order])
        by_turn = order[np.argsort(turns, kind="stable")]
        for rows in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):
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

    def _age_coordinates(
        self, program: Program, transfers: Sequence[tuple[int, int, int, int, Payload]]
    ) -> None:
        by_link: dict[int, list[tuple[float, float, int]]] = {}
        packets: dict[int, list[Payload]] = {}
        for link, sent, now, bits, payload in transfers:
            by_link.setdefault(link, []).append((sent / SECOND, now / SECOND, bits))
            packets.setdefault(link, []).append(payload)
        for link, deliveries in by_link.items():
            stamp = partial(_stamp_coordinates, program.layout.length, self._framing, deliveries)
            program.apply(f"{AGES}{link}", stamp, [payload.model for payload in packets[link]], outputs=0)

    def collect(self, states: Mapping[Owner, Tensors]) -> None:
        """Reads what the compute has found, once it has caught up."""
        for owner, state in states.items():
            if isinstance(owner, str) and owner.startswith(AGES):
                self.chunk_age.sums[:, int(owner.removeprefix(AGES))] = state["sums"].tolist()


def _stamp_coordinates(
    length: int,
    framing: Framing,
    deliveries: list[tuple[float, float, int]],
    state: Tensors,
    *packets: Tensors,
) -> tuple[()]:
    like = packets[0]["values"]
    if not state:
        state.update(stamps=like.new_zeros(length), sums=like.new_zeros(2, dtype=torch.float64))
    sent, times, masks = zip(*deliveries, strict=True)
    positions, counts = framing.positions(masks)
    indices, kept = [packet["indices"] for packet in packets], on_device(positions, like.device)
    _stamp(state["stamps"], state["sums"], indices, kept, counts, list(sent), list(times))
    return ()


@scripted()
def _stamp(
    stamps: Tensor,
    sums: Tensor,
    indices: list[Tensor],
    positions: Tensor,
    counts: list[int],
    sent: list[float],
    times: list[float],
) -> None:
    for number, kept in enumerate(positions.split_with_sizes(counts)):
        coordinates = indices[number].index_select(0, kept)
        old = stamps.index_select(0, coordinates)
        new = old.clamp(min=sent[number])
        stamps.scatter_(0, coordinates, new)
        jump = new.sub_(old).sum()
        sums[0].add_(jump, alpha=1 / len(stamps))
        sums[1].add_(jump, alpha=times[number] / len(stamps))
