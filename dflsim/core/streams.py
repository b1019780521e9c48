"""Random streams keyed by (seed, purpose, node or link), so that no draw disturbs another."""

import hashlib
from typing import Any, cast

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray


class _HashedKey(ISeedSequence):
    """Seeds a generator several times faster than SeedSequence, which matters with a stream per link."""

    def __init__(self, *key: int | str) -> None:
        self.text = "/".join(map(str, key)).encode()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return np.frombuffer(hashlib.blake2b(self.text).digest(), dtype, n_words)


def stream(seed: int, purpose: str, *key: int) -> np.random.Generator:
    """The generator for one purpose of one node or link."""
    return np.random.Generator(np.random.PCG64(cast(Any, _HashedKey(seed, purpose, *key))))


def integer_seed(seed: int, purpose: str, *key: int) -> int:
    """A 32-bit seed, for libraries that take no generator."""
    return int(_HashedKey(seed, purpose, *key).generate_state(1)[0])


def hashes(seed: int, purpose: str, keys: NDArray[np.int64]) -> NDArray[np.uint64]:
    """64 random bits for each key, whichever other keys are asked for (SplitMix64)."""
    start = _HashedKey(seed, purpose).generate_state(1, np.uint64)
    bits = start + keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def uniforms(seed: int, purpose: str, keys: NDArray[np.int64]) -> NDArray[np.float64]:
    """One number in (0, 1) for each key."""
    return ((hashes(seed, purpose, keys) >> np.uint64(12)) + 0.5) / 2.0**52
