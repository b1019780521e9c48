"""Where versions' values live."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.core.framing import Layout
from dflsim.core.operations import Owner, Tensors, Version


class Store:
    """Flat models are rows of one matrix, padded to whole chunks; packets and states are named tensors.

    Worker threads share it. Each change is one operation on a dict or a list, which is atomic.
    """

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.layout, self.device = layout, device
        self.matrix = torch.empty(0, layout.dense.chunks * layout.chunk_length, device=device)
        self.rows: dict[int, int] = {}
        self.packets: dict[int, Tensors] = {}
        self.states: dict[Owner, Tensors] = defaultdict(dict)
        self._views: dict[int, Tensor] = {}
        self._free: list[int] = []
        """A stack, so that the few rows in use stay in cache and the others are never paged in."""

    @cached_property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def reserve(self, rows: int) -> None:
        """Makes room for this many more rows. No task may be running."""
        if (missing := rows - len(self._free)) <= 0:
            return
        old, size = self.matrix, len(self.matrix) + missing
        shape = size + size // 4, old.shape[1]
        if self.on_cpu:
            # NumPy asks for huge pages, which are several times cheaper to touch for the first time.
            self.matrix = torch.from_numpy(np.empty(shape, np.float32))
        else:
            self.matrix = old.new_empty(shape)
        self._views.clear()
        for row in self.rows.values():
            self.matrix[row] = old[row]
        self._free[:0] = range(len(self.matrix) - 1, len(old) - 1, -1)

    def release(self, version: int) -> None:
        if (row := self.rows.pop(version, None)) is not None:
            self._free.append(row)
        else:
            self.packets.pop(version, None)

    def allocate(self, version: int) -> int:
        self.rows[version] = row = self._free.pop()
        return row

    def rows_of(self, versions: list[int]) -> NDArray[np.int64]:
        return np.fromiter(map(self.rows.__getitem__, versions), np.int64, len(versions))

    def on_device(self, array: NDArray[np.generic]) -> Tensor:
        return on_device(array, self.device)

    def get(self, version: Version) -> Tensor | Tensors:
        return self.packets[version.id] if version.id in self.packets else self.vector(version)

    def vector(self, version: Version) -> Tensor:
        """A view, not to be written to."""
        return self._row(self.rows[version.id])

    def _row(self, row: int) -> Tensor:
        # Making a view, and dropping it, each give up the GIL.
        if row not in self._views:
            self._views[row] = self.matrix[row, : self.layout.length]
        return self._views[row]

    def put(self, version: Version, value: Tensor | Tensors) -> None:
        if isinstance(value, Tensor):
            self._row(self.allocate(version.id)).copy_(value)
        else:
            self.packets[version.id] = value

    def gather(self, versions: Sequence[Version]) -> Tensor:
        """A copy, with a row for each."""
        rows = self.on_device(self.rows_of([version.id for version in versions]))
        return self.matrix[:, : self.layout.length].index_select(0, rows)

    def scatter(self, versions: Sequence[Version], values: Tensor) -> None:
        """Writes a row of `values`, padded or not, to each."""
        rows = np.array([self.allocate(version.id) for version in versions])
        if self.on_cpu:
            # Twice as fast as index_copy_, which moves one number at a time.
            self.matrix.numpy()[rows, : values.shape[1]] = values.numpy()
        else:
            self.matrix[:, : values.shape[1]].index_copy_(0, self.on_device(rows), values)

    @contextmanager
    def editing(self, originals: Sequence[Version], copies: Sequence[Version]) -> Iterator[Tensor]:
        """Yields a row for each original, or the vector of a single one, to become the value of its copy."""
        if len(copies) == 1:
            yield self._row(self.allocate(copies[0].id)).copy_(self.vector(originals[0]))
        else:
            yield (values := self.gather(originals))
            self.scatter(copies, values)

    def contents(self) -> Tensors:
        """Every value, by a name that `restore` understands."""
        tensors = {f"row/{version}/": self._row(row) for version, row in self.rows.items()}
        for section, groups in (("packet", self.packets), ("state", self.states)):
            for key, group in groups.items():
                tensors |= {f"{section}/{key}/{name}": tensor for name, tensor in group.items()}
        return tensors

    def restore(self, name: str, tensor: Tensor) -> None:
        section, key, field = name.split("/", 2)
        if section == "row":
            self.reserve(1)
            self._row(self.allocate(int(key))).copy_(tensor)
        elif section == "packet":
            self.packets.setdefault(int(key), {})[field] = tensor.to(self.device, copy=True)
        else:
            self.states[int(key) if key.isdigit() else key][field] = tensor.to(self.device, copy=True)
