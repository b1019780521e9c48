"""Where the values of versions and of state live: all are rows of matrices."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.compute.device import Column, Device, Rows
from dflsim.core.framing import Form, Layout
from dflsim.core.functions import Entries, Scope, State, Tensors
from dflsim.core.operations import Version
from dflsim.core.window import Integers

ARRAY_TYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}


class Matrix:
    """Starts at zero. Threads share it, and the plan keeps them to different rows."""

    def __init__(self, rows: int, width: int, dtype: torch.dtype, device: Device) -> None:
        self._device = device
        self._allocate(rows, width, dtype)

    def _allocate(self, rows: int, width: int, dtype: torch.dtype) -> None:
        if self._device.is_card:
            self.tensor = torch.zeros(rows, width, dtype=dtype, device=self._device.place)
        else:
            # NumPy asks for huge pages, and rows that are never used are never paged in.
            self.array: NDArray[Any] = np.zeros((rows, width), ARRAY_TYPES[dtype])
            self.tensor = torch.from_numpy(self.array)

    def grow(self, rows: int) -> None:
        old = self.tensor
        self._allocate(rows, old.shape[1], old.dtype)
        self.tensor[: len(old)] = old

    def lends(self, rows: Rows) -> bool:
        """Whether `take` gives a view of the matrix, which spares large models a copy."""
        return rows.on_card is None and len(rows.on_host) == 1

    def take(self, rows: Rows, width: int | None = None) -> Tensor:
        """These rows, up to `width`."""
        if rows.on_card is not None:
            return self.tensor[:, :width].index_select(0, rows.on_card)
        if self.lends(rows):
            return torch.from_numpy(self.array[rows.on_host[0], None, :width])
        return torch.from_numpy(self.array[rows.on_host, :width])

    def put(self, rows: Rows, values: Tensor) -> None:
        """Writes the first columns of these rows. Each row of `values` may be cut into chunks."""
        width, shape = math.prod(values.shape[1:]), (-1, *values.shape[1:])
        if rows.on_card is not None:
            self.tensor[:, :width].view(shape).index_copy_(0, rows.on_card, values)
        elif self.lends(rows):
            # NumPy sees when the values are this very row, and then copies nothing.
            self.array[rows.on_host[0], :width].reshape(shape)[:] = values.numpy()
        else:
            # This is twice as fast as index_copy_, which moves one number at a time.
            self.array[:, :width].reshape(shape)[rows.on_host] = values.numpy()

    def copy_columns(self, sources: Rows, targets: Rows, columns: slice) -> None:
        if sources.on_card is None or targets.on_card is None:
            self.array[targets.on_host, columns] = self.array[sources.on_host, columns]
        else:
            block = self.tensor[:, columns]
            block.index_copy_(0, targets.on_card, block.index_select(0, sources.on_card))


class Pool:
    """The versions of one form."""

    def __init__(self, form: Form, width: int, device: Device) -> None:
        self.form = form
        self.values = Matrix(0, width, torch.float32, device)
        self.indices = Matrix(0, width, torch.int64, device) if form.sparse else None
        self.free: list[int] = []
        """A stack, so that the few rows in use stay in cache and the others are never paged in."""

    def reserve(self, rows: int) -> None:
        """Adds this many free rows. No task may be running."""
        size = len(self.values.tensor)
        for matrix in filter(None, (self.values, self.indices)):
            matrix.grow(size + rows)
        self.free[:0] = range(size + rows - 1, size - 1, -1)

    def allocate(self) -> int:
        if not self.free:
            self.reserve(max(4, len(self.values.tensor) // 4))
        return self.free.pop()

    def take(self, rows: Rows) -> Tensor | Entries:
        values = self.values.take(rows, self.form.length)
        return values if self.indices is None else Entries(self.indices.take(rows), values)

    def put(self, rows: Rows, value: Tensor | Entries) -> None:
        indices, values = value if isinstance(value, Entries) else (None, value)
        self.values.put(rows, values)
        if self.indices is not None:
            assert indices is not None
            self.indices.put(rows, indices)


class Store:
    """Whole models are padded to whole chunks, so that a mix can see their matrix as rows of one chunk."""

    def __init__(self, layout: Layout, device: Device, owners: Mapping[Scope, int]) -> None:
        self.layout, self.device, self.owners = layout, device, owners
        self.models = Pool(layout.dense.form, layout.dense.chunks * layout.chunk_length, device)
        self.pools = {self.models.form: self.models}
        self.places: dict[int, tuple[Pool, int]] = {}
        """The pool and the row of each version, by id."""
        self.states: dict[tuple[Scope, str], Matrix] = {}
        self.own_states: dict[int, Tensors] = defaultdict(dict)
        """What rules that work node by node keep, by node."""

    def pool(self, form: Form) -> Pool:
        if form not in self.pools:
            self.pools[form] = Pool(form, form.length, self.device)
        return self.pools[form]

    def state(self, scope: Scope, state: State) -> Matrix:
        """No task may be running when a state is first asked for."""
        if (scope, state.name) not in self.states:
            self.states[scope, state.name] = Matrix(
                self.owners[scope], state.length, state.dtype, self.device
            )
        return self.states[scope, state.name]

    def rows_of(self, ids: Sequence[int]) -> Integers:
        return np.array([self.places[id][1] for id in ids], np.int64)

    def gather(self, versions: Sequence[Version]) -> Tensor:
        """A copy, with a row for each whole model."""
        rows = Column(self.rows_of([version.id for version in versions]), self.device).rows()
        models = self.models.values.take(rows, self.layout.length)
        return models.clone() if self.models.values.lends(rows) else models

    def vector(self, version: Version) -> Tensor:
        """A view of a whole model, not to be written to or kept."""
        return self.models.values.tensor[self.places[version.id][1], : self.layout.length]

    def value(self, id: int) -> Entries:
        """Views of a version's row."""
        pool, row = self.places[id]
        indices = None if pool.indices is None else pool.indices.tensor[row]
        return Entries(indices, pool.values.tensor[row, : pool.form.length])

    def add(self, id: int, form: Form) -> Entries:
        """Gives a version a row, and returns it to be filled. No task may be running."""
        pool = self.pool(form)
        self.places[id] = pool, pool.allocate()
        return self.value(id)

    @property
    def bytes(self) -> int:
        """All that is reserved."""
        pools = [matrix for pool in self.pools.values() for matrix in (pool.values, pool.indices) if matrix]
        return sum(matrix.tensor.nbytes for matrix in [*pools, *self.states.values()])
