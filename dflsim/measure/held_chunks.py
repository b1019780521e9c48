"""Which message each of a link's chunks is held from.

Few messages still have chunks that no newer one has replaced. A mask of bits for each of those is far less
work than a sending time for each chunk.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import packed_rows
from dflsim.core.ragged import expand
from dflsim.measure.age_distribution import AgeDistribution, Floats, Integers

Words = NDArray[np.uint64]
"""A column for each mask, with 64 chunks in each row."""


def words(masks: Sequence[int], chunks: int) -> Words:
    return np.ascontiguousarray(packed_rows(masks, -(-chunks // 64) * 64).view("<u8").T)


def bit_counts(masks: Words) -> Integers:
    return np.bitwise_count(masks).sum(0, dtype=np.int64)


class HeldChunks:
    """Has an entry for each message of which any chunk is held. A link's run from the last to arrive."""

    def __init__(self, links: int, complete: Words, distribution: AgeDistribution) -> None:
        self._link_count, self._distribution = links, distribution
        self._links, self._sent, self._held = np.arange(links), np.zeros(links), complete.repeat(links, 1)

    def held(self, now: float) -> Iterator[tuple[Floats, Integers]]:
        """The entries' ages, and how many chunks have each."""
        yield now - self._sent, bit_counts(self._held)

    def deliver(
        self, links: Integers, sent: Floats, times: Floats, masks: Words, overtaken: Integers
    ) -> Floats:
        """How far each delivery moves its chunks' sending times, in sum. They come by link and arrival."""
        count = len(links)
        self._links, self._sent = np.r_[links[::-1], self._links], np.r_[sent[::-1], self._sent]
        self._held = held = np.hstack([masks[:, ::-1], self._held])
        if len(overtaken):
            self._drop_older_copies(count - 1 - overtaken)
            masks = np.ascontiguousarray(held[:, count - 1 :: -1])

        # Each entry meets its link's later deliveries in turn, until it has no chunk left.
        is_first, firsts = np.diff(links, prepend=-1) != 0, np.full(self._link_count, count)
        firsts[links[is_first]] = np.flatnonzero(is_first)
        successors = np.where(np.roll(is_first, -1), count, np.arange(1, count + 1))
        later = np.r_[successors[::-1], firsts[self._links[count:]]]
        entries = np.flatnonzero(later < count)
        later, left, meetings = later[entries], held.take(entries, 1), []
        while len(entries):
            replaced = left & masks.take(later, 1)
            left ^= replaced
            held[:, entries] = left
            meetings.append((later, entries, bit_counts(replaced)))
            later = successors[later]
            going = np.flatnonzero((later < count) & left.any(0))
            later, entries, left = later[going], entries[going], left.take(going, 1)
        later, entries, chunks = map(np.concatenate, zip(*meetings, strict=True))

        old = self._sent[entries]
        self._distribution.add(times[later] - old, chunks)
        self._distribution.add(times - sent, -bit_counts(masks))
        kept = np.flatnonzero(held.any(0))
        self._links, self._sent, self._held = self._links[kept], self._sent[kept], held.take(kept, 1)
        return np.bincount(later, chunks * (sent[later] - old), count).astype(float)

    def _drop_older_copies(self, entries: Integers) -> None:
        """From these entries go the chunks of which a copy that is no older came before."""
        order, counts = np.argsort(self._links, kind="stable"), np.bincount(self._links)
        links = self._links[entries]
        owners, places = expand((counts.cumsum() - counts)[links], counts[links])
        late, others = entries[owners], order[places]
        ahead = (others > late) & (self._sent[others] >= self._sent[late])
        np.bitwise_and.at(self._held.T, late[ahead], ~self._held.T[others[ahead]])
