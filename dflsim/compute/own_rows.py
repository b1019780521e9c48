"""Scores each node's model on the test rows that are its own."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.compute.tracing.kernels import Kernels
from dflsim.core.devices import on_device
from dflsim.learning.data import PADDING, DataShape
from dflsim.learning.objectives import row_losses


class OwnRows:
    """A node's last batch is filled up with repeats, so that one kernel serves all nodes."""

    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        owners: NDArray[np.int64],
        nodes: int,
        shape: DataShape,
        kernels: Kernels,
        most_rows: int,
    ) -> None:
        self._inputs, self._targets, self._task, self._kernels = inputs, targets, shape.task, kernels
        order = np.argsort(owners, kind="stable")
        ends = owners[order].searchsorted(np.arange(nodes + 1))
        self.counts = np.diff(ends)
        size = (
            int(np.ceil(self.counts[self.counts > 0].mean()).clip(1, most_rows)) if self.counts.any() else 1
        )
        self._batches = [
            on_device(np.resize(order[start:end], (-(-(end - start) // size), size)), inputs.device)
            for start, end in pairwise(ends.tolist())
        ]
        kernels.get("outputs", size)

    def totals(self, node: int, vector: Tensor, counters: Tensor) -> Tensor:
        """The sum of the losses and of the right rows, and the number of rows or scored positions."""
        task, count, views = self._task, self.counts[node], self._kernels.flat.views(vector, counters)
        sums = vector.new_zeros(3, dtype=torch.float64)
        for first, rows in zip(
            range(0, count, self._batches[node].shape[1]), self._batches[node], strict=True
        ):
            outputs = self._kernels.evaluate("outputs", node, views, self._inputs[rows]).tensors[0]
            outputs, targets = outputs[: count - first], self._targets[rows[: count - first]]
            sums[0] += row_losses(task, outputs if task == "tokens" else outputs.t(), targets).sum()
            if task == "multilabel":
                sums[1] += ((outputs > 0) == (targets > 0)).double().mean(1).sum()
            else:
                sums[1] += torch.nan if task == "regression" else (outputs.argmax(-1) == targets).sum()
            sums[2] += (targets != PADDING).sum() if task == "tokens" else len(targets)
        return sums
