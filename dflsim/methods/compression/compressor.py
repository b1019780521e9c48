"""The two sorts of compressor: those that choose coordinates, and those that round all of them."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dflsim.components import Component, plugin_of
from dflsim.core.framing import Framing, Layout, Section
from dflsim.errors import InputError
from dflsim.methods.compression.feedback import Feedback


class Compressor(Component, family="compression"):
    """Shrinks what a node sends. It states its size in advance, so values never affect timing."""

    default_kind = "topk"
    header_bytes: ClassVar[int] = 0
    """The seed or scale that every chunk repeats."""

    feedback: Feedback | None = None
    """Default: sapef, or none under methods that have their own memory of what was left out."""

    def entries(self, length: int) -> int:
        """How many of a vector's entries are sent."""
        return length

    def entry_bits(self) -> int:
        return 32

    def compress(
        self, vector: Tensor, rng: np.random.Generator, contractive: bool
    ) -> tuple[Tensor | None, Tensor]:
        """The coordinates that are sent (None for all), and the values that the receiver decodes."""
        raise NotImplementedError

    def framing(self, layout: Layout) -> Framing:
        """Statistics follow uncompressed, in chunks of their own."""
        compressed = Section(self.entries(layout.parameters), self.entry_bits(), self.header_bytes)
        sparse = isinstance(self, Sparsifier)
        return Framing([compressed, Section(layout.statistics)], layout.chunk_bytes, sparse)


class NoCompression(Compressor, kind="none"):
    """Messages are the whole float32 model."""

    def compress(self, vector: Tensor, rng: np.random.Generator, contractive: bool) -> tuple[None, Tensor]:
        return None, vector

    def framing(self, layout: Layout) -> Framing:
        return layout.dense


class Sparsifier(Compressor):
    """Sends some coordinates exactly, each as an index and a value."""

    reads_values: ClassVar[bool] = True
    """Whether the choice depends on the vector. If not, ages and weights are known without training."""

    ratio: float = Field(0.1, gt=0, le=1)
    """Share of the coordinates that is sent; at least one is."""

    def entries(self, length: int) -> int:
        return max(1, int(self.ratio * length + 1e-9))

    def entry_bits(self) -> int:
        return 64

    def select(self, vector: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """The indices of `count` different coordinates."""
        raise NotImplementedError

    def choose(self, vector: Tensor, rng: np.random.Generator) -> Tensor:
        count = self.entries(len(vector))
        if plugin_of(self) is None:
            return self.select(vector, count, rng)
        # A user's code gets a copy that it may overwrite, and is checked: a repeat would be added twice.
        indices = torch.as_tensor(self.select(vector.clone(), count, rng), device=vector.device).long()
        valid = indices[(indices >= 0) & (indices < len(vector))]
        if indices.shape != (count,) or len(valid.unique()) != count:
            raise InputError(
                f"compression: select() must return {count} different indices from 0 to {len(vector) - 1}"
            )
        return indices

    def compress(self, vector: Tensor, rng: np.random.Generator, contractive: bool) -> tuple[Tensor, Tensor]:
        indices = self.choose(vector, rng)
        return indices, vector.index_select(0, indices)


class Quantizer(Compressor):
    """Sends every coordinate in `entry_bits`, with a scale in each chunk."""

    header_bytes = 4

    def quantize(self, vector: Tensor, rng: np.random.Generator) -> Tensor:
        """The vector as the receiver decodes it."""
        raise NotImplementedError

    def shrinkage(self, length: int) -> float:
        """What an unbiased quantizer is divided by to make it a contraction, as feedback needs."""
        return 1.0

    def compress(self, vector: Tensor, rng: np.random.Generator, contractive: bool) -> tuple[None, Tensor]:
        # A user's code gets a copy that it may overwrite.
        values = self.quantize(vector if plugin_of(self) is None else vector.clone(), rng)
        if not isinstance(values, Tensor) or values.shape != vector.shape:
            raise InputError(f"compression: quantize() must return a tensor of {len(vector)} values")
        values = values.float()
        return None, values / self.shrinkage(len(vector)) if contractive else values
