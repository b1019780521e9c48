"""The two sorts of compressor: those that choose coordinates, and those that round all of them."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dflsim.components import Component, plugin_of
from dflsim.core.framing import Framing, Layout, Section
from dflsim.core.functions import Entries, State, Tensors
from dflsim.core.noise import Noise
from dflsim.errors import InputError
from dflsim.methods import own_code
from dflsim.methods.compression.feedback import Feedback
from dflsim.methods.declared import checked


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

    def compress(self, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        """For each row, the coordinates that are sent and the values that the receiver decodes."""
        raise NotImplementedError

    def coder(self, layout: Layout, name: str = "compressor") -> Coder:
        """For one run. Two coders of one node need two names."""
        return Coder(self)

    def framing(self, layout: Layout) -> Framing:
        """Statistics follow uncompressed, in chunks of their own."""
        compressed = Section(self.entries(layout.parameters), self.entry_bits(), self.header_bytes)
        sparse = isinstance(self, Sparsifier)
        return Framing([compressed, Section(layout.statistics)], layout.chunk_bytes, sparse)


class Coder:
    """A compressor with whatever it keeps for each node."""

    state: Sequence[State] = ()
    """What a function that calls `compress` must declare. It is changed in place."""

    def __init__(self, compressor: Compressor) -> None:
        self._compressor = compressor

    def compress(self, state: Tensors, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        return self._compressor.compress(vectors, noise, contractive)


class NoCompression(Compressor, kind="none"):
    """Messages are the whole float32 model."""

    def compress(self, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        return Entries(None, vectors)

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
        """The indices of `count` different coordinates. Define this or `select_wave`."""
        return self.select_wave(vector[None], count, Noise.from_generator(rng, vector.device))[0]

    def select_wave(self, vectors: Tensor, count: int, noise: Noise) -> Tensor:
        """The same with a row for each node."""
        raise NotImplementedError

    def choose(self, vectors: Tensor, noise: Noise) -> Tensor:
        length, count = vectors.shape[1], self.entries(vectors.shape[1])
        if plugin_of(self) is None:
            return self.select_wave(vectors, count, noise)
        # A user's code gets a copy that it may overwrite, and is checked, since a repeat counts twice.
        if type(self).select is Sparsifier.select:
            name, due = "select_wave", own_code.is_due(noise)
            chosen = own_code.call(
                self.family, self.select_wave, vectors.clone(), count, noise, also_alone=due
            )
        else:
            name, pairs = "select", zip(vectors.clone(), noise.generators, strict=True)
            chosen = [own_code.call(self.family, self.select, vector, count, rng) for vector, rng in pairs]
        try:
            rows = [torch.as_tensor(each, device=vectors.device) for each in chosen]
        except TypeError, ValueError, RuntimeError:
            rows = []
        if len(rows) == len(vectors) and all(row.shape == (count,) and _is_whole(row) for row in rows):
            indices = torch.stack(rows).long()
            seen = torch.zeros_like(vectors, dtype=torch.bool).scatter_(1, indices.clamp(0, length - 1), True)
            if seen.count_nonzero() == indices.numel() and indices.min() >= 0 and indices.max() < length:
                return indices
        raise InputError(
            f"compression: {name}() must return {count} different indices from 0 to {length - 1} for a node"
        )

    def compress(self, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        indices = self.choose(vectors, noise)
        return Entries(indices, vectors.gather(1, indices))


class Quantizer(Compressor):
    """Sends every coordinate in `entry_bits`, with a scale in each chunk."""

    header_bytes = 4

    def quantize(self, vector: Tensor, rng: np.random.Generator) -> Tensor:
        """The vector as the receiver decodes it. Define this or `quantize_wave`."""
        return self.quantize_wave(vector[None], Noise.from_generator(rng, vector.device))[0]

    def quantize_wave(self, vectors: Tensor, noise: Noise) -> Tensor:
        """The same with a row for each node."""
        raise NotImplementedError

    def shrinkage(self, length: int) -> float:
        """What an unbiased quantizer is divided by to make it a contraction, as feedback needs."""
        return 1.0

    def compress(self, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        # A user's code gets a copy that it may overwrite.
        given, length = vectors if plugin_of(self) is None else vectors.clone(), vectors.shape[1]
        if type(self).quantize is Quantizer.quantize:
            due = given is not vectors and own_code.is_due(noise)
            values = own_code.call(self.family, self.quantize_wave, given, noise, also_alone=due)
            values = checked(values, vectors.shape, "compression: what quantize_wave() returns")
        else:
            pairs = zip(given, noise.generators, strict=True)
            rows = (own_code.call(self.family, self.quantize, vector, rng) for vector, rng in pairs)
            values = torch.stack([_of_shape(each, given[0]) for each in rows])
        return Entries(None, values / self.shrinkage(length) if contractive else values)


def _is_whole(numbers: Tensor) -> bool:
    return not numbers.is_floating_point() or not numbers.frac().any()


def _of_shape(values: object, like: Tensor) -> Tensor:
    if not isinstance(values, Tensor) or values.shape != like.shape:
        raise InputError(f"compression: quantize() must return a tensor of {like.shape[-1]} values")
    return values.float()
