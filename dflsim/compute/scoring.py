"""Scores models on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.compute.store import Store
from dflsim.compute.tracing.direct import row_losses
from dflsim.compute.tracing.kernels import Kernels
from dflsim.core.operations import Version
from dflsim.learning.data import as_inputs

BATCH_ROWS = 500
IMAGE_BATCH_ROWS = 100
"""For convolutions on a CPU, whose activations would otherwise leave the cache."""
BLOCK_BYTES = 2**21
"""Models are compared in blocks of about this size, which stay in cache."""


@dataclass(frozen=True)
class Scores:
    loss: NDArray[np.float64]
    """Mean over rows, for each model."""
    correct: NDArray[np.float64]
    """Rows that each model gets right, by class."""
    rows: NDArray[np.int64]
    """Rows of each class. There are no classes in a regression."""

    @property
    def accuracy(self) -> NDArray[np.float64]:
        return self.correct.sum(1) / self.rows.sum() if len(self.rows) else np.full(len(self.loss), np.nan)


class HeldOut:
    """Rows to score on, in batches of one size so that one kernel serves them all."""

    def __init__(
        self, inputs: Tensor, targets: Tensor, classes: int, kernels: Kernels, store: Store, batch_rows: int
    ) -> None:
        self._kernels, self._store = kernels, store
        self._classes = 0 if targets.dim() > 1 else classes
        self.rows = (
            np.bincount(targets.numpy(), minlength=classes) if self._classes else np.zeros(0, np.int64)
        )
        self.count = len(targets)
        size = -(-self.count // -(-self.count // batch_rows))
        inputs, targets = as_inputs(inputs.to(store.device.place)), targets.to(store.device.place)
        self.batches = list(zip(inputs.split(size), targets.split(size), strict=True))
        self._first_rows = inputs[:BATCH_ROWS], targets[:BATCH_ROWS]
        self.kernel = kernels.get("outputs", size)

    def totals(self, nodes: Sequence[int], vectors: Tensor, counters: Tensor, batches: slice) -> Tensor:
        """For each model, the sum of its losses and then its number of right rows in each class."""
        totals = vectors.new_zeros(len(vectors), 1 + self._classes, dtype=torch.float64)
        tensors = self._kernels.flat.views(
            *((vectors[0], counters[0]) if len(nodes) == 1 else (vectors, counters))
        )
        for inputs, targets in self.batches[batches]:
            outputs = self._outputs(tensors, inputs, nodes).mT.contiguous()
            if self._classes:
                totals[:, 1:].index_add_(1, targets, (outputs.max(1).indices == targets).double())
            totals[:, 0] += row_losses(outputs, targets.expand(len(vectors), *targets.shape)).sum(1)
        return totals

    def _outputs(self, tensors: list[Tensor], inputs: Tensor, nodes: Sequence[int]) -> Tensor:
        kernel = self._kernels.get("outputs", len(inputs))
        inputs = inputs.clone() if kernel.alters_inputs else inputs
        if len(nodes) > 1 and kernel.many is not None and not kernel.draws:
            return kernel.many(*tensors, inputs)[0]
        if len(nodes) > 1:
            return torch.cat(
                [
                    self._outputs([each[row] for each in tensors], inputs, [node])
                    for row, node in enumerate(nodes)
                ]
            )
        return self._kernels.evaluate("outputs", nodes[0], tensors, inputs).tensors[0][None]

    def gradient(self, node: int, model: Tensor, counters: Tensor) -> Tensor:
        """The gradient on the first rows, in evaluation mode. It may overwrite `model`."""
        inputs, targets = self._first_rows
        batch = inputs.clone(), targets, model.new_full((len(inputs),), 1 / len(inputs))
        views = self._kernels.flat.views(model, counters[0])
        return torch.cat(list(self._kernels.evaluate("gradient", node, views, *batch).tensors))


def consensus_distance(store: Store, models: Sequence[Version]) -> float:
    """The mean over nodes of |w_i - mean w|^2, over parameters. Not finite if any value of a model is not."""
    layout = store.layout
    reference, size = store.vector(models[0]), max(1, BLOCK_BYTES // (8 * layout.length))
    total, squares = (
        torch.zeros_like(reference, dtype=torch.float64),
        torch.zeros_like(reference, dtype=torch.float64),
    )
    for first in range(0, len(models), size):
        # Differences from one of the models keep the precision when all are close.
        differences = store.gather(models[first : first + size]).double().sub_(reference)
        total += differences.sum(0)
        squares += differences.square_().sum(0)
    variances = squares / len(models) - (total / len(models)).square()
    return float(variances[: layout.parameters].clamp(min=0).sum() + 0 * variances.sum())
