"""The directed graph that a run takes place on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered in node order. Links are sorted by (source, target), with no loops or repeats."""

    names: list[str]
    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    loss: NDArray[np.float64]
    """What the graph itself says of each link: 0, 0 and infinity where it says nothing."""
    latency: NDArray[np.float64]
    bandwidth: NDArray[np.float64]
    positions: NDArray[np.float64] | None = None
    """Coordinates, a row per node."""
