"""How many of every node's updates a model contains. `balanced` mixes this vector along with the model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MOST_NODES = 32
"""In a larger network the vector shows mostly who is near, and following it adds bias."""

MOST_TILT = 3.0


class Provenance:
    """One node's. A vector that has been handed out is never changed."""

    def __init__(self, node: int, nodes: int) -> None:
        self._node = node
        self.counts = self._of_model = np.zeros(nodes)
        self._of_fills: dict[int, Floats] = {}

    def count_update(self) -> None:
        self.counts = self.counts.copy()
        self.counts[self._node] += 1

    def note_fill(self, link: int) -> None:
        """The model of the last aggregation stands in for the lost chunks of this link's message."""
        self._of_fills[link] = self._of_model

    def note_aggregation(self) -> None:
        self._of_model = self.counts

    def tilts(self, others: Sequence[Floats], odds: Floats, kappa: float) -> Floats:
        """Factors on `odds` that keep their sum, and favour models with updates that the node is short of."""
        counts = np.array([self.counts, *others])
        # A vector of zeros stays one.
        shares = counts / (counts.sum(1, keepdims=True) + np.finfo(float).tiny)
        mixed = shares[0] + odds @ shares[1:]
        overlaps = shares @ mixed
        gain = kappa * (1 + (total := odds.sum())) / (mixed @ mixed or 1)
        tilts = np.exp((gain * (overlaps[0] - overlaps[1:])).clip(-MOST_TILT, MOST_TILT))
        return tilts * (total / (odds @ tilts or 1))

    def mix(self, others: Sequence[Floats], links: Sequence[int], shares: Floats, filled: Floats) -> None:
        """`shares` are the node's own and each message's. Of the latter, `filled` went to lost chunks."""
        if filled.any():
            others = [*others, *[self._of_fills[link] for link in links]]
            shares = np.concatenate([shares[:1], shares[1:] - filled, filled])
        self.counts = shares @ np.array([self.counts, *others])
