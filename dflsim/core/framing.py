"""How a message is cut into chunks, and the masks that say which of them arrived.

A mask is an int whose bit c is set if chunk c arrived: counting, joining and comparing masks then
costs nanoseconds, and whole windows of them become arrays at once.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


def pack(arrived: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(arrived, bitorder="little").tobytes(), "little")


def packed_rows(masks: Sequence[int], chunks: int) -> NDArray[np.uint8]:
    """A row of bytes for each mask, with chunk 0 in the lowest bit of the first."""
    width = (chunks + 7) // 8
    if chunks <= 64:
        return np.fromiter(masks, "<u8", len(masks)).view(np.uint8).reshape(-1, 8)[:, :width]
    joined = bytearray().join([mask.to_bytes(width, "little") for mask in masks])
    return np.frombuffer(joined, np.uint8).reshape(-1, width)


def unpack(masks: Sequence[int], chunks: int) -> NDArray[np.bool_]:
    """A row of booleans for each mask."""
    return np.unpackbits(packed_rows(masks, chunks), axis=1, count=chunks, bitorder="little").view(bool)


def spread(bits: int, places: int) -> int:
    """Moves the n-th bit to the place of the n-th set bit of `places`."""
    if not places & (places + 1):
        return bits
    # Through text, since unpacking and packing a small mask costs several times as much.
    return int(f"{places:b}".replace("1", "%s") % tuple(f"{bits:0{places.bit_count()}b}"), 2)


class Section(NamedTuple):
    """Entries of one size. Every chunk repeats the header (a seed or a scale), so that it decodes alone."""

    entries: int
    entry_bits: int = 32
    header_bytes: int = 0


class Form(NamedTuple):
    """What a version holds: so many values and, if it is sparse, the coordinate of each."""

    length: int
    sparse: bool = False


class Framing:
    """The chunks of one kind of message. `beside` has the vectors that follow the model."""

    def __init__(
        self, model: Sequence[Section], chunk_bytes: int, sparse: bool = False, beside: Sequence[Section] = ()
    ) -> None:
        entries, sizes, first = [], [], 0
        self.sections: list[tuple[slice, int, int]] = []
        """For each section that has entries: its chunks, the entries in a full one, and its entries."""
        for section in [*model, *beside]:
            capacity = (chunk_bytes - section.header_bytes) * 8 // section.entry_bits
            held = np.minimum(capacity, section.entries - np.arange(0, section.entries, capacity))
            if section.entries:
                self.sections.append((slice(first, first + len(held)), int(held[0]), section.entries))
            first += len(held)
            entries.append(held)
            sizes.append(section.header_bytes + (held * section.entry_bits + 7) // 8)
        self.entries: NDArray[np.int64] = np.concatenate(entries)
        self.sizes: NDArray[np.int64] = np.concatenate(sizes)
        self.chunks = len(self.sizes)
        self.model_chunks = sum(map(len, sizes[: len(model)]))
        """The first so many chunks count towards Age of Information."""
        self.size = int(self.sizes.sum())
        self.complete = (1 << self.chunks) - 1
        self.sparse = sparse
        """Whether the coordinates in a chunk change from message to message."""
        self.form = Form(int(self.entries.sum()), sparse)
        self.decodable: Callable[[Any], Any] | None = None
        """From the entries that arrived to the values that are known, where a message is a code for those."""

    def carrying(self, size: int) -> Framing:
        """The same chunks, with so many more bytes spread evenly over them."""
        larger = copy(self)
        larger.sizes = self.sizes + np.diff(np.arange(self.chunks + 1) * size // self.chunks)
        larger.size += size
        return larger


@dataclass(frozen=True)
class Layout:
    """A flat model: its trained parameters, then its statistics (BatchNorm's running averages)."""

    parameters: int
    statistics: int
    chunk_bytes: int
    shapes: tuple[tuple[int, ...], ...] = ()
    """Of the parameters' tensors, in order."""

    @property
    def length(self) -> int:
        return self.parameters + self.statistics

    @property
    def chunk_length(self) -> int:
        return min(self.chunk_bytes // 4, self.length)

    @cached_property
    def dense(self) -> Framing:
        return Framing([Section(self.length)], self.chunk_bytes)
