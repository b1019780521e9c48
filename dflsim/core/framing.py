"""How a message is cut into chunks, and the masks that say which of them arrived.

A mask is an int whose bit c is set if chunk c arrived: counting, joining and comparing masks then
costs nanoseconds, and whole windows of them become arrays at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


def pack(arrived: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(arrived, bitorder="little").tobytes(), "little")


def unpack(masks: Sequence[int], chunks: int) -> NDArray[np.bool_]:
    """A row of booleans per mask."""
    if chunks <= 64:
        width, packed = 8, np.fromiter(masks, "<u8", len(masks)).view(np.uint8)
    else:
        width = (chunks + 7) // 8
        packed = np.frombuffer(b"".join([mask.to_bytes(width, "little") for mask in masks]), np.uint8)
    return np.unpackbits(packed.reshape(-1, width), axis=1, count=chunks, bitorder="little").view(bool)


def spread(bits: int, places: int) -> int:
    """Moves the n-th bit to the place of the n-th set bit of `places`."""
    # Through text, since unpacking and packing a small mask costs several times as much.
    return int(f"{places:b}".replace("1", "%s") % tuple(f"{bits:0{places.bit_count()}b}"), 2)


class Section(NamedTuple):
    """Entries of one size. Every chunk repeats the header (a seed or a scale), so that it decodes alone."""

    entries: int
    entry_bits: int = 32
    header_bytes: int = 0


class Framing:
    """The chunks of one kind of message."""

    def __init__(self, sections: Sequence[Section], chunk_bytes: int, sparse: bool = False) -> None:
        entries, sizes = [], []
        for section in sections:
            capacity = (chunk_bytes - section.header_bytes) * 8 // section.entry_bits
            held = np.minimum(capacity, section.entries - np.arange(0, section.entries, capacity))
            entries.append(held)
            sizes.append(section.header_bytes + (held * section.entry_bits + 7) // 8)
        self.entries: NDArray[np.int64] = np.concatenate(entries)
        self.sizes: NDArray[np.int64] = np.concatenate(sizes)
        self.chunks = len(self.sizes)
        self.size = int(self.sizes.sum())
        self.complete = (1 << self.chunks) - 1
        self.sparse = sparse
        """Whether the coordinates in a chunk change from message to message."""

    @cached_property
    def _masks_by_size(self) -> list[tuple[int, int]]:
        return [(size, pack(self.sizes == size)) for size in np.unique(self.sizes).tolist()]

    def size_of(self, mask: int) -> int:
        """The bytes of these chunks."""
        return sum([size * (mask & chunks).bit_count() for size, chunks in self._masks_by_size])

    def arrived(self, mask: int) -> NDArray[np.bool_]:
        """For each entry, whether its chunk arrived."""
        return np.repeat(unpack([mask], self.chunks)[0], self.entries)

    def positions(self, masks: Sequence[int]) -> tuple[NDArray[np.int64], list[int]]:
        """Of the entries that arrived, message after message, and how many each message has."""
        kept = unpack(masks, self.chunks) * self.entries
        counts = kept.sum(1)
        shifts = np.cumsum(self.entries - kept, 1) - (np.cumsum(counts) - counts)[:, None]
        positions = np.repeat(shifts, kept.ravel())
        positions += np.arange(len(positions))
        return positions, counts.tolist()


@dataclass(frozen=True)
class Layout:
    """A flat model: its trained parameters, then its statistics (BatchNorm's running averages)."""

    parameters: int
    statistics: int
    chunk_bytes: int

    @property
    def length(self) -> int:
        return self.parameters + self.statistics

    @property
    def chunk_length(self) -> int:
        return min(self.chunk_bytes // 4, self.length)

    @cached_property
    def dense(self) -> Framing:
        return Framing([Section(self.length)], self.chunk_bytes)
