"""Means over seeds, with Student's t intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

LEVEL = 0.95
MOST_POINTS = 200

Floats = NDArray[np.float64]


class Mean(NamedTuple):
    """Numbers, or arrays of them for a curve."""

    value: Any
    """NaN with no seeds."""
    margin: Any
    """Half the interval's width. NaN with fewer than two seeds."""
    seeds: int


def mean_over_seeds(values: ArrayLike) -> Mean:
    """`values` has an entry, or a row, for each seed."""
    values = np.asarray(values, float)
    seeds, undefined = len(values), np.full(values.shape[1:], np.nan)[()]
    if seeds < 2:
        return Mean(values[0] if seeds else undefined, undefined, seeds)
    quantile = special.stdtrit(seeds - 1, (1 + LEVEL) / 2)
    return Mean(values.mean(0), quantile * values.std(0, ddof=1) / np.sqrt(seeds), seeds)


def paired_difference(first: pd.Series, second: pd.Series) -> Mean:
    """The mean of first minus second. Both are indexed by seed, and only seeds that both have count."""
    return mean_over_seeds((first - second).dropna())


def mean_curve(curves: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Mean]:
    """Averages curves (x, y) whose x differ, joining each curve's points by straight lines.

    It covers only the x that every curve reaches, so that no point is extrapolated or rests on fewer seeds.
    """
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    if len(grid) > MOST_POINTS + max(len(x) for x, _ in curves):
        grid = grid[np.linspace(0, len(grid) - 1, max(MOST_POINTS, len(curves[0][0]))).astype(int)]
    return grid, mean_over_seeds([np.interp(grid, x, y) for x, y in curves])
