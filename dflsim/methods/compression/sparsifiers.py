"""Top-k and random-k."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core import devices
from dflsim.core.noise import Noise
from dflsim.methods.compression.compressor import Sparsifier

MAGNITUDE_BITS = 0x7FFFFFFF
"""Without its sign, a float32 orders like its bits, and NaN comes last."""


class TopK(Sparsifier, kind="topk"):
    """The k largest magnitudes, exactly, in order of index. Of equal ones, the first are taken."""

    def select_wave(self, vectors: Tensor, count: int, noise: Noise) -> Tensor:
        if devices.is_host(vectors.device):
            return torch.from_numpy(_largest(vectors.numpy().view(np.int32) & MAGNITUDE_BITS, count))
        tie_breaks = torch.arange(0, -vectors.shape[1], -1, device=vectors.device)
        keys = torch.add(tie_breaks, vectors.view(torch.int32) & MAGNITUDE_BITS, alpha=2**32)
        return keys.topk(count, sorted=False).indices.sort().values


def _largest(magnitudes: NDArray[np.int32], count: int) -> NDArray[np.int64]:
    """NumPy's partition is vectorised, and many times faster than torch.topk on a CPU."""
    rows, length = magnitudes.shape
    thresholds = np.partition(magnitudes, -count)[:, -count]
    chosen = magnitudes >= thresholds[:, None]
    if np.count_nonzero(chosen) > rows * count:
        for row, threshold, flags in zip(magnitudes, thresholds, chosen, strict=True):
            if surplus := np.count_nonzero(flags) - count:
                flags[np.flatnonzero(row == threshold)[-surplus:]] = False
    places = np.flatnonzero(chosen).reshape(rows, count)
    places[1:] -= np.arange(length, rows * length, length)[:, None]
    return places


class RandomK(Sparsifier, kind="randk"):
    """k random coordinates, unscaled. A seed in each chunk stands in for their indices."""

    header_bytes = 4
    reads_values = False

    def entry_bits(self) -> int:
        return 32

    def select_wave(self, vectors: Tensor, count: int, noise: Noise) -> Tensor:
        chosen = [
            rng.choice(vectors.shape[1], count, replace=False, shuffle=False) for rng in noise.generators
        ]
        return devices.on_device(np.sort(np.array(chosen, np.int32)), vectors.device).long()
