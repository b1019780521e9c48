"""How much of each node's training reaches the network's mean model.

After linear mixes, that mean is the initial model plus a weighted sum of all local updates. The weights
are its derivatives with respect to the updates, so one backward pass over the mixes finds them all.
"""

import tempfile
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Layout
from dflsim.core.streams import stream
from dflsim.core.window import Window

MOST_BYTES_IN_MEMORY = 2**24
ARRAYS_PER_WINDOW = 5


class Influence:
    """Records a sample of the chunks of every mix. The record spills to disk, so memory stays flat."""

    def __init__(self, layout: Layout, nodes: int, sample: int, seed: int) -> None:
        chunks = -(-layout.parameters // layout.chunk_length)
        self._chunks = np.sort(stream(seed, "influence").permutation(chunks)[:sample])
        sizes = np.minimum(layout.chunk_length, layout.parameters - self._chunks * layout.chunk_length)
        self._chunk_shares, self._nodes = sizes / max(1, int(sizes.sum())), nodes
        self._record = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._windows: list[tuple[int, int, float]] = []
        self._linear = sample > 0

    def close(self) -> None:
        self._record.close()

    def observe(self, window: Window, now: float) -> None:
        mixes, terms, trained = window.mixes, window.mixes.terms, window.trainings
        self._linear = self._linear and not window.calls
        if not self._linear or not (len(mixes.outs) or len(trained.outs)):
            return
        # A training is a term of weight 1: its result is its start plus an update.
        trainings = np.column_stack([trained.levels, trained.outs, trained.starts, trained.nodes])
        mixed = np.column_stack([mixes.levels, mixes.outs])
        ends = np.column_stack([mixed.repeat(terms.counts, 0), terms.models, terms.fills])
        ends = np.vstack([ends, trainings[:, [0, 1, 2, 2]]])
        weights = terms.weights if terms.weights.shape[1] == 1 else terms.weights[:, self._chunks]
        padding = ((0, len(trainings)), (0, 0))
        order = np.argsort(-ends[:, 0], kind="stable")
        levels = ends[order, 0]
        self._windows.append((self._record.seek(0, 2), window.made.start, now))
        for array in (
            ends[order, 1:],
            np.flatnonzero(np.diff(levels, prepend=-1, append=-1)),
            np.pad(weights, padding, constant_values=1)[order],
            np.packbits(np.pad(terms.arrived[:, self._chunks], padding), axis=1)[order],
            trainings[:, [1, 3]],
        ):
            np.save(self._record, array)

    def update_weights(self, final: Sequence[int], times: Sequence[float]) -> NDArray[np.float64] | None:
        """Each node's updates' summed weight in the mean of these versions. None if mixing was not linear.

        There is a row for the updates until each of the `times`, which are ends of windows, up to the last.
        """
        if not self._linear:
            return None
        sample, totals = len(self._chunks), np.zeros((len(times), self._nodes))
        live, counts = np.unique(final, return_counts=True)
        live_slopes = np.outer(counts / len(final), np.ones(sample))
        for position, first_id, end in reversed(self._windows):
            self._record.seek(position)
            ends, bounds, weights, packed, trainings = (
                np.load(self._record) for _ in range(ARRAYS_PER_WINDOW)
            )
            versions, places = np.unique(np.concatenate([live, ends.ravel()]), return_inverse=True)
            slopes = np.zeros((len(versions), sample))
            slopes[places[: len(live)]] = live_slopes
            outs, models, fills = places[len(live) :].reshape(-1, 3).T
            arrived = np.unpackbits(packed, axis=1, count=sample)
            gaps, chunk = (models - fills) * sample, np.arange(sample)
            with np.errstate(all="ignore"):
                for level in map(slice, bounds[:-1], bounds[1:], strict=True):
                    sources = arrived[level] * gaps[level, None] + fills[level, None] * sample + chunk
                    passed = slopes.take(outs[level], 0) * weights[level]
                    np.add.at(slopes.ravel(), sources.ravel(), passed.ravel())
                updates = (slopes[np.searchsorted(versions, trainings[:, 0])] * self._chunk_shares).sum(1)
                totals[bisect_left(times, end)] += np.bincount(trainings[:, 1], updates, self._nodes)
            earlier = np.searchsorted(versions, first_id)
            live, live_slopes = versions[:earlier], slopes[:earlier]
        return totals.cumsum(0) if np.isfinite(totals).all() else None
