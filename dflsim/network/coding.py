"""Forward error correction, as an ideal erasure code over a message."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dflsim.core.framing import Framing, pack, unpack


def parity_chunks(chunks: int, fec: float) -> int:
    # The margin keeps 0.1 of 30 chunks from being rounded up to 4.
    return math.ceil(fec * chunks * (1 - 1e-12))


def repaired_share(delivery: NDArray[np.float64], chunks: int, parity: int) -> NDArray[np.float64]:
    """q + (1 - q) P(Binomial(m - 1, q) >= k), for k data chunks of m that each arrive with probability q."""
    return delivery + (1 - delivery) * special.bdtrc(chunks - 1, chunks + parity - 1, delivery)


class Code:
    """A message's data chunks and then its parity chunks, each of which is as long as the longest."""

    def __init__(self, framing: Framing, fec: float) -> None:
        parity = np.full(parity_chunks(framing.chunks, fec), framing.sizes.max())
        self._needed, self._data = framing.chunks, framing.complete
        self._sizes = np.concatenate([framing.sizes, parity])
        self._masks = [(size, pack(self._sizes == size)) for size in np.unique(self._sizes).tolist()]
        self.complete = (1 << len(self._sizes)) - 1

    def sizes(self, chunks: int) -> NDArray[np.int64]:
        """The bytes of each chunk of this mask."""
        if chunks == self.complete:
            return self._sizes
        return self._sizes[unpack([chunks], len(self._sizes))[0]]

    def size(self, chunks: int) -> int:
        return sum([size * (chunks & mask).bit_count() for size, mask in self._masks])

    def restored(self, arrived: int) -> int:
        """The data chunks that a receiver has. Any k chunks restore all k."""
        return self._data if arrived.bit_count() >= self._needed else arrived & self._data

    def missing(self, arrived: int) -> int:
        return self._data ^ self.restored(arrived)
