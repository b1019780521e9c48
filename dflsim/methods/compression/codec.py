"""Compressors that work layer by layer, may keep state, and send a code of any size."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor

from dflsim.core.framing import Framing, Layout, Section
from dflsim.core.functions import Entries, State, Tensors
from dflsim.core.noise import Noise
from dflsim.errors import InputError
from dflsim.methods import own_code
from dflsim.methods.compression.compressor import Coder, Compressor
from dflsim.methods.declared import Named, checked

Shape = tuple[int, ...]


class Codec(Compressor):
    """Define `sections` and `code`. Every tensor has a row for each node."""

    @model_validator(mode="after")
    def _hooks_are_named_rightly(self) -> Self:
        own_code.refuse_misnamed_hooks(type(self), ("layers", "sections", "keeps", "code", "decodable"))
        if type(self).sections is Codec.sections or type(self).code is Codec.code:
            raise ValueError("a dflsim.Codec must define sections() and code()")
        return self

    def layers(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        """The shapes that the parameters are cut into, by default those of their own tensors."""
        return shapes

    def sections(self, shape: Shape) -> Sequence[Section]:
        """What is sent for a layer: `Section(entries, entry_bits)` for each array of its code."""
        raise NotImplementedError

    def keeps(self, shape: Shape) -> dict[str, Shape]:
        """The tensors that each node keeps for a layer. They start at zero, and are checkpointed."""
        return {}

    def code(self, layer: Tensor, state: Tensors, noise: Noise) -> Tensor:
        """The layer as a receiver of the whole code would decode it."""
        raise NotImplementedError

    def decodable(self, shape: Shape, arrived: list[Tensor]) -> Tensor:
        """Which of a layer's entries can be decoded, given for each section which of its entries arrived.

        By default, a layer needs all of its code.
        """
        return torch.cat(arrived, 1).all(1, keepdim=True).expand(-1, math.prod(shape))

    def compress(self, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        raise InputError(f"compression: this aggregator has no place for the state of {self.kind}")

    def coder(self, layout: Layout, name: str = "compressor") -> Coder:
        return _LayerCoder(self, _layers(self, layout), name)

    def framing(self, layout: Layout) -> Framing:
        layers = [(shape, _sections(self, shape, layout)) for shape in _layers(self, layout)]
        code = [section for _, sections in layers for section in sections]
        framing = Framing([*code, Section(layout.statistics)], layout.chunk_bytes)
        # A message is stored as it decodes, and its chunks only say which of those values are known.
        framing.form, framing.decodable = layout.dense.form, partial(_decodable, self, layers)
        return framing


def _layers(codec: Codec, layout: Layout) -> list[Shape]:
    layers = [tuple(shape) for shape in codec.layers(layout.shapes)]
    if sum(map(math.prod, layers)) != layout.parameters:
        raise InputError(f"compression: layers() must cover the {layout.parameters} parameters exactly")
    return layers


def _sections(codec: Codec, shape: Shape, layout: Layout) -> Sequence[Section]:
    def fits(each: Any) -> bool:
        whole = isinstance(each, Section) and all(isinstance(number, int) and number >= 0 for number in each)
        return (
            whole and each.entries > 0 and 0 < each.entry_bits <= 8 * (layout.chunk_bytes - each.header_bytes)
        )

    if (
        not isinstance(sections := codec.sections(shape), list | tuple)
        or not sections
        or not all(map(fits, sections))
    ):
        raise InputError(
            "compression: sections() must return a list of dflsim.Section, of whole numbers above 0 and with "
            f"entries that fit a chunk of {layout.chunk_bytes} bytes"
        )
    return sections


def _kept(codec: Codec, shape: Shape) -> dict[str, Shape]:
    kept = codec.keeps(shape)
    if not isinstance(kept, dict) or not all(isinstance(each, tuple | list) for each in kept.values()):
        raise InputError('compression: keeps() must return a dict of shapes, such as {"scale": (1,)}')
    return kept


def _decodable(codec: Codec, layers: list[tuple[Shape, Sequence[Section]]], arrived: Tensor) -> Tensor:
    """From the entries of the code that arrived, to those of the model that are known."""
    sizes = [section.entries for _, sections in layers for section in sections]
    pieces, known = iter((arrived > 0).split([*sizes, arrived.shape[1] - sum(sizes)], 1)), []
    for shape, sections in layers:
        flags = own_code.call("compression", codec.decodable, shape, [next(pieces) for _ in sections])
        flat = len(arrived), math.prod(shape)
        if isinstance(flags, Tensor) and flags.shape[1:] == shape:
            flags = flags.reshape(len(flags), flat[1])
        known.append(checked(flags, flat, "compression: what decodable() returns"))
    return torch.cat([*known, next(pieces).float()], 1)


class _LayerCoder(Coder):
    def __init__(self, codec: Codec, layers: list[Shape], name: str) -> None:
        self._codec, self._layers = codec, layers
        self._kept = [
            {key: (f"{name}'s {key} of layer {at}", tuple(kept)) for key, kept in _kept(codec, shape).items()}
            for at, shape in enumerate(layers)
        ]
        self.state = [
            State(stored, math.prod(shape)) for kept in self._kept for stored, shape in kept.values()
        ]

    def compress(self, state: Tensors, vectors: Tensor, noise: Noise, contractive: bool) -> Entries:
        rows, decoded = len(vectors), []
        # The codec gets a copy, which it may overwrite.
        pieces = vectors.clone().split(list(map(math.prod, self._layers)), 1)
        for piece, shape, kept in zip(pieces, self._layers, self._kept, strict=True):
            views = {key: state[stored].view(rows, *size) for key, (stored, size) in kept.items()}
            own = Named("keeps()", views)
            arguments = piece.view(rows, *shape), own, noise
            layer = own_code.call(
                "compression", self._codec.code, *arguments, also_alone=own_code.is_due(noise)
            )
            decoded.append(
                checked(layer, (rows, *shape), "compression: what code() returns").reshape(rows, -1)
            )
            if replaced := {key: value.clone() for key, value in own.replaced().items()}:
                # What the codec returned or stored may be a view of the state that is now overwritten.
                decoded[-1] = decoded[-1].clone()
                for key, value in replaced.items():
                    views[key].copy_(value)
        return Entries(None, torch.cat(decoded, 1))
