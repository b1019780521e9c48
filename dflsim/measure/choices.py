"""Which of a sample of coordinates each sparse packet holds. It is known once the packet is computed."""

import tempfile
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from dflsim.compute.device import Column
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.framing import Framing
from dflsim.core.functions import Tensors
from dflsim.core.window import Integers, Window

MOST_BYTES_IN_MEMORY = 2**24


class _Spool:
    """A growing array that spills to disk."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self.file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115

    def __len__(self) -> int:
        return self.file.seek(0, 2) // self._dtype.itemsize

    def extend(self, values: NDArray[Any]) -> None:
        self.file.seek(0, 2)
        self.file.write(values.astype(self._dtype).tobytes())

    def read(self, start: int, stop: int) -> NDArray[Any]:
        self.file.seek(start * self._dtype.itemsize)
        return np.frombuffer(self.file.read((stop - start) * self._dtype.itemsize), self._dtype)


class Choices:
    """Packets are numbered in the order in which they were made. An entry is a sampled coordinate in one."""

    def __init__(self, framing: Framing, length: int, coordinates: Integers) -> None:
        self._form, self._sampled = framing.form, np.bincount(coordinates, minlength=length) > 0
        self._slot_of = self._sampled.cumsum(dtype=np.int32) - 1
        self._chunk_of = np.arange(framing.chunks, dtype=np.int32).repeat(framing.entries)
        self._ends = _Spool(np.int64)
        self._slots, self._chunks = (
            _Spool(np.min_scalar_type(-n)) for n in (len(coordinates), framing.chunks)
        )
        self._spools = {"choice ends": self._ends, "choice slots": self._slots, "choice chunks": self._chunks}
        self.unread = np.empty(0, np.int64)
        """The ids of the packets that the newest window makes."""

    @property
    def packets(self) -> int:
        """How many have been observed."""
        return len(self._ends)

    def close(self) -> None:
        for spool in self._spools.values():
            spool.file.close()

    def keeping_unread(self, window: Window) -> Window:
        """A packet that reaches nobody would be overwritten before the window's end."""
        return window._replace(live=np.union1d(window.live, self.unread))

    def observe(self, store: Store, threads: Threads) -> None:
        """Reads the packets a block at a time, once their window has run."""
        if not len(packets := self.unread):
            return
        device, width, indices = store.device, self._form.length, store.pool(self._form).indices
        assert indices is not None
        rows, sampled = Column(store.rows_of(packets.tolist()), device), device.upload(self._sampled)

        def search(span: slice) -> tuple[Integers, Integers]:
            chosen = indices.take(rows.rows(span)).view(-1)
            places = sampled.index_select(0, chosen).nonzero().view(-1)
            return places.numpy(force=True) + span.start * width, chosen[places].numpy(force=True)

        block = max(1, device.task_bytes // (16 * width))
        spans = [slice(start, start + block) for start in range(0, len(packets), block)]
        found = threads.map(search, spans, 1 if device.is_card else threads.threads)
        places, coordinates = map(np.concatenate, zip(*found, strict=True))
        self._ends.extend(len(self._slots) + places.searchsorted(np.arange(1, len(packets) + 1) * width))
        self._slots.extend(self._slot_of[coordinates])
        self._chunks.extend(self._chunk_of[places % width])

    def read(self, start: int, stop: int) -> tuple[Integers, NDArray[Any], NDArray[Any]]:
        """The bounds of these packets' entries, and each entry's place in the sample and its chunk."""
        bounds = self._ends.read(start - 1, stop) if start else np.append(0, self._ends.read(0, stop))
        span = bounds[0], bounds[-1]
        return bounds - bounds[0], self._slots.read(*span), self._chunks.read(*span)

    def memory(self) -> Tensors:
        return {name: torch.tensor(spool.read(0, len(spool))) for name, spool in self._spools.items()}

    def resume(self, memory: Tensors) -> None:
        for name in self._spools.keys() & memory.keys():
            self._spools[name].extend(memory[name].numpy(force=True))
