"""Which rows each node trains on, and when."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dflsim.core.streams import stream

LEAST_BLOCK_ROWS = 1024
"""Small shards are shuffled for several epochs at once, up to about this many rows."""

NO_ROW = -1


class Minibatches:
    """A node walks through its shard in a new order each epoch; the last batch of an epoch may be short.

    A batch follows from the seed, the node and the batch's number, so nothing here needs a checkpoint.
    """

    def __init__(
        self, shards: Sequence[NDArray[np.int64]], batch_size: int, steps: NDArray[np.int64], seed: int
    ) -> None:
        self._shards, self._steps, self._seed = shards, steps.tolist(), seed
        self.steps = steps
        """The batches in each node's local training."""
        self.size = max(1, min(batch_size, max(map(len, shards))))
        self._blocks: dict[int, tuple[int, NDArray[np.int32]]] = {}

    @property
    def short_sizes(self) -> list[int]:
        """The sizes of the batches that are not full, from the smallest."""
        return sorted({len(shard) % self.size for shard in self._shards} - {0})

    def stacked(self, nodes: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int32]:
        """The `rows` of these trainings. One with fewer batches than the others ends in empty ones."""
        each, steps = list(map(self.rows, nodes.tolist(), counts.tolist(), strict=True)), self.steps[nodes]
        stacked = np.full((len(nodes), steps.max(), self.size), NO_ROW, np.int32)
        stacked[np.arange(steps.max()) < steps[:, None]] = np.concatenate(each)
        return stacked

    def rows(self, node: int, count: int) -> NDArray[np.int32]:
        """A row of indices for each batch of that training, filled up with NO_ROW."""
        first, block = self._blocks.get(node) or self._block(node, 0)
        steps = self._steps[node]
        start = count * steps - first
        if 0 <= start <= len(block) - steps:
            return block[start : start + steps]
        batches = []
        for number in range(count * steps, (count + 1) * steps):
            if not first <= number < first + len(block):
                first, block = self._block(node, number // len(block))
            batches.append(block[number - first])
        return np.array(batches)

    def _block(self, node: int, number: int) -> tuple[int, NDArray[np.int32]]:
        shard = self._shards[node]
        width = -(-len(shard) // self.size) * self.size
        epochs = np.full((max(1, LEAST_BLOCK_ROWS // width), width), NO_ROW, np.int32)
        epochs[:, : len(shard)] = shard
        stream(self._seed, "minibatches", node, number).permuted(
            epochs[:, : len(shard)], axis=1, out=epochs[:, : len(shard)]
        )
        block = epochs.reshape(-1, self.size)
        self._blocks[node] = number * len(block), block
        return self._blocks[node]
