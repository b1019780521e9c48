"""Random numbers that are made where the tensors are, and are the same on every device.

They are a hash of a key and a counter, so a node's noise does not depend on which others share its wave.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.streams import hashes, integer_seed, stream

FIRST_FACTOR, SECOND_FACTOR = 0x7FEB352D, 0x846CA68B - 2**32
"""Odd numbers that spread bits well, from Chris Wellons's search for 32-bit hashes."""


class NoiseKey(NamedTuple):
    seed: int
    purpose: str
    node: int
    step: int


def noise_keys(
    seed: int, purpose: str, nodes: NDArray[np.int64], steps: NDArray[np.int64]
) -> NDArray[np.int32]:
    """Two 32-bit words for each node and step."""
    return hashes(seed, purpose, nodes << 32 | steps).view(np.int32).reshape(-1, 2)


def _folded(bits: Tensor) -> Tensor:
    """Folds the high half into the low half, in place. The mask undoes the shift's copies of the sign."""
    return bits.bitwise_xor_((bits >> 16).bitwise_and_(0xFFFF))


@cache
def _counters(power: int, device: torch.device) -> Tensor:
    """2^power different, well-mixed numbers. Mixing them once spares each draw half of its hash.

    They are never freed, because a captured graph goes on reading their memory.
    """
    counters = torch.arange(2**power, dtype=torch.int32, device=device)
    return _folded(_folded(counters.mul_(FIRST_FACTOR)).mul_(SECOND_FACTOR))


def random_bits(keys: Tensor, length: int, *site: int) -> Tensor:
    """Uniform 32-bit integers, a row for each key. Each `site` gives other numbers from the same keys."""
    salted = keys[:, :1] ^ (integer_seed(0, "site", *site) - 2**31)
    bits = (_counters(length.bit_length(), keys.device)[:length] ^ salted).mul_(FIRST_FACTOR)
    return _folded(bits).add_(keys[:, 1:]).mul_(SECOND_FACTOR)


def as_uniform(bits: Tensor) -> Tensor:
    """Multiples of 2^-24 from 0 up to, but not including, 1."""
    return (bits >> 8).float().mul_(2.0**-24).add_(0.5)


def as_normal(bits: Tensor) -> Tensor:
    return (bits >> 8).float().add_(0.5).mul_(2.0**-23).erfinv_().mul_(math.sqrt(2))


def as_bernoulli(bits: Tensor, probability: float) -> Tensor:
    """1 where the uniform number would be under `probability`, and 0 elsewhere."""
    # Clamping a difference is several times faster on a CPU than comparing and converting.
    return (bits >> 8).float().neg_().add_(math.ceil(probability * 2**24) - 2**23).clamp_(0, 1)


class Noise:
    """The random numbers of one call of a function, with a row for each node. Each draw gives new ones."""

    def __init__(self, given: Sequence[NoiseKey], keys: Tensor) -> None:
        self.given, self.keys, self._draws = given, keys, 0

    @classmethod
    def from_generator(cls, rng: np.random.Generator, device: torch.device) -> Noise:
        """For a wave of one node."""
        noise = cls([], torch.from_numpy(rng.integers(-(2**31), 2**31, (1, 2), np.int32)).to(device))
        noise.generators = [rng]
        return noise

    @cached_property
    def generators(self) -> list[np.random.Generator]:
        """A NumPy generator for each node, for draws that are made on the host."""
        return [stream(*key) for key in self.given]

    def last_row(self) -> Noise:
        """Gives the wave's last node the numbers that it would get next here."""
        noise = Noise(self.given[-1:], self.keys[-1:])
        noise._draws = self._draws
        if "generators" in vars(self):
            noise.generators = deepcopy(self.generators[-1:])
        return noise

    def _bits(self, length: int) -> Tensor:
        self._draws += 1
        return random_bits(self.keys, length, self._draws - 1)

    def uniform(self, length: int) -> Tensor:
        return as_uniform(self._bits(length))

    def normal(self, length: int) -> Tensor:
        return as_normal(self._bits(length))
