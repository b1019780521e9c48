"""Top-k and random-k."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.methods.compression.compressor import Sparsifier

SAMPLE_STRIDE = 61
"""A prime, so that a sample does not follow the columns of a layer."""


class TopK(Sparsifier, kind="topk"):
    """The k largest magnitudes, exactly, in order of index."""

    def select(self, vector: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        if vector.device.type != "cpu":
            return vector.abs().topk(count, sorted=False).indices.sort().values
        # Many times faster than torch.topk. Magnitudes order like their bits, and NaN comes last.
        magnitudes = vector.numpy().view(np.int32) & 0x7FFFFFFF
        candidates = _candidates(magnitudes, count)
        magnitudes = magnitudes[candidates]
        threshold = np.partition(magnitudes, -count)[-count]
        chosen = magnitudes >= threshold
        if surplus := np.count_nonzero(chosen) - count:
            chosen[np.flatnonzero(magnitudes == threshold)[-surplus:]] = False
        return torch.from_numpy(candidates.compress(chosen))


def _candidates(magnitudes: NDArray[np.int32], count: int) -> NDArray[np.intp]:
    """The indices of all magnitudes from some bound up, `count` at least. A sample suggests the bound."""
    sample, expected = magnitudes[::SAMPLE_STRIDE], count / SAMPLE_STRIDE
    rank = int(expected + 4 * expected**0.5) + 4
    if rank < len(sample):
        candidates = np.flatnonzero(magnitudes >= np.partition(sample, -rank)[-rank])
        if len(candidates) >= count:
            return candidates
    return np.arange(len(magnitudes))


class RandomK(Sparsifier, kind="randk"):
    """k random coordinates, unscaled. A seed in each chunk stands in for their indices."""

    header_bytes = 4
    reads_values = False

    def entry_bits(self) -> int:
        return 32

    def select(self, vector: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        return on_device(np.sort(rng.choice(len(vector), count, replace=False, shuffle=False)), vector.device)
