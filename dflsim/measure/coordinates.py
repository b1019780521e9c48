"""The ages of single coordinates, for sparse messages. Which those hold is known once they are computed."""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch

from dflsim.compute.device import ChunkMasks, Column
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.framing import Framing, packed_rows
from dflsim.core.functions import State, by_entry
from dflsim.core.messages import SECOND
from dflsim.engine.timeline import Transfer
from dflsim.measure.age_distribution import AgeDistribution
from dflsim.measure.traffic import Floats, Integers

STAMPS = "sending times"
JUMPS = State("sums of jumps in age", 2, torch.float64)
COPIES_AT_ONCE = 2**20


def turns(links: Integers) -> Integers:
    """For each delivery, how many came before it on its link."""
    order, numbers = np.argsort(links, kind="stable"), np.empty_like(links)
    numbers[order] = np.arange(len(links)) - np.searchsorted(links[order], links[order])
    return numbers


class CoordinateAges:
    """Keeps, for each link and coordinate, when the newest value that has arrived was sent."""

    def __init__(
        self, store: Store, framing: Framing, threads: Threads, distribution: AgeDistribution | None
    ) -> None:
        self._distribution, self._lock = distribution, threading.Lock()
        self._store, self._framing, self._threads, self._length = store, framing, threads, store.layout.length
        self._stamps = store.state("link", State(STAMPS, self._length)).tensor.view(-1)
        self._sums = store.state("link", JUMPS).tensor

    def sums(self) -> Floats:
        """As a `Sawtooth` has them."""
        return self._sums.cpu().numpy().T.copy()

    def held(self, now: float) -> Iterator[tuple[Floats, Integers]]:
        """The age of each copy, a block at a time. There are none unless their distribution is kept."""
        for stamps in self._stamps.split(COPIES_AT_ONCE) if self._distribution else ():
            yield _ages(now, stamps), np.ones(len(stamps), np.int64)

    def _count(self, times: Floats, old: torch.Tensor, new: torch.Tensor) -> None:
        """An older copy that replaces nothing comes and goes at one age."""
        assert self._distribution is not None
        copies = np.ones(old.numel(), np.int64)
        with self._lock:
            self._distribution.add(_ages(times[:, None], old), copies)
            self._distribution.add(_ages(times[:, None], new), -copies)

    def observe(self, deliveries: Sequence[Transfer]) -> None:
        """A task takes a block of links through all their deliveries, while its stamps are in the cache."""
        if not deliveries:
            return
        store, device, framing, length = self._store, self._store.device, self._framing, self._length
        *columns, masks, payloads = zip(*deliveries, strict=True)
        links, sent, times = np.array(columns, np.int64)
        blocks, turn = links // max(1, device.task_bytes // (16 * length)), turns(links)
        order = np.lexsort((turn, blocks))
        links, blocks, turn = links[order], blocks[order], turn[order]
        rows = Column(store.rows_of([payload.model.id for payload in payloads])[order], device)
        arrived = ChunkMasks(packed_rows(masks, framing.chunks)[order], framing.chunks, device, torch.float32)
        firsts, stamps = (
            Column(links[:, None] * length, device),
            Column((sent[order, None] / SECOND).astype(np.float32), device),
        )
        indices, jumps = store.pool(framing.form).indices, torch.empty(len(links), device=device.place)
        assert indices is not None

        def stamp(spans: list[slice]) -> None:
            for span in spans:
                places = (indices.take(rows.rows(span)) + firsts[span]).view(-1)
                old = self._stamps.index_select(0, places).view(-1, framing.form.length)
                new = torch.maximum(old, by_entry(framing, arrived[span] * stamps[span]))
                self._stamps.scatter_(0, places, new.view(-1))
                if self._distribution is not None:
                    self._count(times[order[span]] / SECOND, old, new)
                torch.sum(new.sub_(old), 1, out=jumps[span])

        tasks: dict[int, list[slice]] = {}
        starts = np.flatnonzero(np.diff(blocks, prepend=-1) | np.diff(turn, prepend=-1)).tolist()
        for begin, end in pairwise([*starts, len(links)]):
            tasks.setdefault(blocks.item(begin), []).append(slice(begin, end))
        self._threads.map(stamp, list(tasks.values()), self._threads.threads)
        factors = device.upload(np.column_stack([np.ones(len(links)), times[order] / SECOND]) / length)
        self._threads.call(self._sums.index_add_, 0, device.upload(links), factors * jumps[:, None])


def _ages(now: float | Floats, stamps: torch.Tensor) -> Floats:
    """Rounding can put a stamp just after its arrival."""
    return np.maximum(now - stamps.numpy(force=True).astype(float), 0).ravel()
