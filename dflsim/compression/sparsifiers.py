"""Top-k and random-k."""

import numpy as np
import torch
from torch import Tensor

from dflsim.compression.compressor import Sparsifier


class TopK(Sparsifier, kind="topk"):
    """The k largest magnitudes, exactly, in order of index."""

    def select(self, vector: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        if vector.device.type != "cpu":
            return vector.abs().topk(count, sorted=False).indices.sort().values
        # Several times faster than torch.topk. Magnitudes order like their bits, and NaN comes last.
        magnitudes = vector.abs().numpy().view(np.int32)
        threshold = np.partition(magnitudes, -count)[-count]
        indices = np.flatnonzero(magnitudes >= threshold)
        if surplus := len(indices) - count:
            indices = np.delete(indices, np.flatnonzero(magnitudes[indices] == threshold)[-surplus:])
        return torch.from_numpy(indices)


class RandomK(Sparsifier, kind="randk"):
    """k random coordinates, unscaled. A seed in each chunk stands in for their indices."""

    header_bytes = 4
    reads_values = False

    def entry_bits(self) -> int:
        return 32

    def select(self, vector: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(np.sort(rng.choice(len(vector), count, replace=False, shuffle=False)))
