"""Lists of different lengths that lie end to end in one array."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def expand(firsts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """All of range(first, first + count) for each pair, and before them the pair that each is from."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]


def batches(sizes: Integers, budget: int) -> Iterator[slice]:
    """Neighbouring items whose sizes add up to about the budget. A larger item is not split."""
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // budget, prepend=-1)).tolist()
    return map(slice, cuts, [*cuts[1:], len(sizes)], strict=False)
