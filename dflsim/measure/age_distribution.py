"""How much time is spent at each age."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dflsim.core.messages import SECOND

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

BINS = 0x7F80
"""The upper half of a float32 is its bin, which is under 0.8% wide. The lower half is its place in there."""
_PLACES = 2**16
_LOW_BITS = 24


class AgeDistribution:
    """A copy that is held from age a to age b spends (b - x)+ - (a - x)+ seconds above the age x.

    So it is enough to sum over the ages at which copies come and go. The sums are of integers, and so do
    not depend on their order.
    """

    def __init__(self, thresholds: Sequence[float]) -> None:
        self._thresholds = thresholds
        self.sums = np.zeros((2, BINS + len(thresholds)), np.int64)
        """For each bin the copies and their places, then each threshold's nanoseconds in two parts."""

    def add(self, ages: Floats, copies: Integers) -> None:
        """So many copies go at each of these ages or, where the number is negative, come."""
        bits = ages.astype(np.float32).view(np.int32).astype(np.int64)
        bins = bits >> 16
        np.add.at(self.sums[0], bins, copies)
        np.add.at(self.sums[1], bins, copies * (bits & _PLACES - 1))
        for column, threshold in enumerate(self._thresholds, BINS):
            excess = np.rint(np.maximum(ages - threshold, 0) * SECOND).astype(np.int64)
            self.sums[:, column] += copies @ (excess >> _LOW_BITS), copies @ (excess & 2**_LOW_BITS - 1)

    def copy(self) -> AgeDistribution:
        return copy.deepcopy(self)

    def shares_over(self, total: float) -> list[float]:
        """Of the `total` seconds, for each threshold. All copies must have gone."""
        high, low = self.sums[:, BINS:].tolist()
        seconds = [((one << _LOW_BITS) + other) / SECOND for one, other in zip(high, low, strict=True)]
        return [min(each / total, 1.0) for each in seconds]

    def quantiles(self, shares: ArrayLike) -> Floats:
        """The ages below which these shares of the time are spent. All copies must have gone."""
        copies, places = self.sums[:, :BINS]
        edges = (np.arange(BINS, dtype=np.int32) << 16).view(np.float32).astype(float)
        passing = copies[:0:-1].cumsum()[::-1]
        below = np.r_[0, (np.diff(edges) * (passing + places[:-1] / _PLACES)).cumsum()]
        wanted = np.multiply(shares, below[-1])
        return np.interp(wanted, below, edges)
