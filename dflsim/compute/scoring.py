"""Scores models on held-out rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.compute.store import Store
from dflsim.compute.tracing.kernels import Kernels
from dflsim.core.operations import Version
from dflsim.learning.data import PADDING, DataShape
from dflsim.learning.metrics import Metric, OwnMetric, Scores
from dflsim.learning.objectives import class_dimension, row_losses

BATCH_ROWS = 500
IMAGE_BATCH_ROWS = 100
"""For convolutions on a CPU, whose activations would otherwise leave the cache."""
BATCH_BYTES = 2**30
"""A batch has fewer rows where training on them would make more than this."""
BLOCK_BYTES = 2**21
"""Models are compared in blocks of about this size, which stay in cache."""


class Totals(NamedTuple):
    """Each has a row for each model."""

    sums: Tensor
    """The sum of its losses, its right rows in each class and, if asked for, its predictions of each."""
    outputs: list[Tensor]
    """For each batch, if asked for."""


class HeldOut:
    """Rows to score on, in batches of one size so that one kernel serves them all."""

    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        shape: DataShape,
        kernels: Kernels,
        store: Store,
        batch_rows: int,
        metrics: Sequence[Metric] = (),
    ) -> None:
        self._kernels, self._store, self._task, self._metrics = kernels, store, shape.task, metrics
        self._classes = 0 if shape.regression else shape.outputs
        self._predicted = 0
        if any(metric.counts_predictions for metric in metrics):
            self._predicted = kernels.width
        self._own = [metric for metric in metrics if isinstance(metric, OwnMetric)]
        self.kept_bytes = 4 * len(targets) * (shape.positions or 1) * kernels.width if self._own else 0
        """Of one model's outputs, if a user's metric needs them."""
        self._count, self._actual = _counted(targets.numpy(), shape)
        size = -(-len(targets) // -(-len(targets) // batch_rows))
        self._targets = targets
        targets = targets.to(store.device.place)
        self.batches = list(zip(inputs.split(size), targets.split(size), strict=True))
        self._first_rows = inputs[:BATCH_ROWS], targets[:BATCH_ROWS]
        self.kernel = kernels.get("outputs", size)

    def totals(self, nodes: Sequence[int], vectors: Tensor, counters: Tensor, batches: slice) -> Totals:
        sums = vectors.new_zeros(len(vectors), 1 + self._classes + self._predicted, dtype=torch.float64)
        right, predicted = sums[:, 1:].tensor_split([self._classes], 1)
        tensors = self._kernels.flat.views(
            *((vectors[0], counters[0]) if len(nodes) == 1 else (vectors, counters))
        )
        task, kept = self._task, []
        for inputs, targets in self.batches[batches]:
            outputs = self._outputs(tensors, inputs, nodes)
            if self._own:
                kept.append(outputs)
            outputs = outputs if task == "tokens" else outputs.mT.contiguous()
            sums[:, 0] += (
                row_losses(task, outputs, targets.expand(len(vectors), *targets.shape)).flatten(1).sum(1)
            )
            if task == "multilabel":
                right += ((outputs > 0) == (targets.mT > 0)).sum(2)
                if self._predicted:
                    predicted += (outputs > 0).sum(2)
            elif self._classes:
                guesses, labels = outputs.max(class_dimension(task)).indices.flatten(1), targets.flatten()
                right.index_add_(1, labels.clamp(min=0), (guesses == labels).double())
                if self._predicted:
                    predicted.scatter_add_(1, guesses, (labels != PADDING).double().expand_as(guesses))
        return Totals(sums, kept)

    def own_figures(self, parts: Sequence[Totals]) -> list[dict[str, float]]:
        """The user's metrics for each model. They get copies on the CPU, which they may change."""
        outputs = torch.cat([batch for part in parts for batch in part.outputs], 1).cpu()
        return [
            {metric.column: metric.of_outputs(each.clone(), self._targets.clone()) for metric in self._own}
            for each in outputs
        ]

    def scores(self, sums: NDArray[np.float64], own: Sequence[dict[str, float]]) -> Scores:
        """From each node's `sums` over all batches, and its `own_figures`."""
        losses, right, predicted = np.split(sums, [1, 1 + self._classes], axis=1)
        loss = losses[:, 0] / (self._count or np.nan)
        scores = Scores(self._task, loss, right, predicted, self._actual, self._count)
        for metric in self._metrics:
            is_own = isinstance(metric, OwnMetric)
            values = np.array([each[metric.column] for each in own]) if is_own else metric.of_scores(scores)
            scores.figures[metric.column] = values
        return scores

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
        return torch.cat(list(self._kernels.evaluate("gradient", node, views, *batch).tensors[:-1]))


def _counted(targets: NDArray[Any], shape: DataShape) -> tuple[int, NDArray[np.int64]]:
    """How many rows or positions are scored, and how many of them have each class or label."""
    if shape.regression:
        return len(targets), np.zeros(0, np.int64)
    if shape.task == "multilabel":
        return len(targets), np.count_nonzero(targets, axis=0)
    labels = targets[targets != PADDING]
    return len(labels), np.bincount(labels, minlength=shape.outputs)


def consensus_distance(store: Store, models: Sequence[Version]) -> float:
    """The mean over nodes of |w_i - mean w|^2, over parameters. Not finite if any value of a model is not."""
    layout, block = store.layout, store.device.task_bytes if store.device.is_card else BLOCK_BYTES
    reference, size = store.vector(models[0]), max(1, block // (8 * layout.length))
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
