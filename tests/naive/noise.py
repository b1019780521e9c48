"""The keyed noise, in NumPy's unsigned arithmetic."""

import numpy as np
import torch
from scipy import special

from dflsim.core.streams import hashes, integer_seed, stream

FIRST, SECOND = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)


def fold(bits):
    return bits ^ (bits >> np.uint32(16))


class Draws:
    """One node's noise at one step. Each draw moves on to the next site."""

    def __init__(self, seed, purpose, node, step, *site):
        self.low, self.high = hashes(seed, purpose, np.array([node << 32 | step])).view(np.uint32)
        self.site, self.count, self.rng = site, 0, stream(seed, purpose, node, step)

    def at(self, shape, *site):
        salt = np.uint32(integer_seed(0, "site", *site) ^ 2**31)
        counters = fold(fold(np.arange(np.prod(shape), dtype=np.uint32) * FIRST) * SECOND)
        bits = (fold((counters ^ self.low ^ salt) * FIRST) + self.high) * SECOND
        return torch.from_numpy(((bits ^ np.uint32(2**31)) >> 8).reshape(shape) / 2**24).float()

    def uniform(self, shape):
        self.count += 1
        return self.at(shape, *self.site, self.count - 1)

    def normal(self, shape):
        return torch.from_numpy(special.ndtri(self.uniform(shape).double().numpy() + 2**-25)).float()
