"""Compressed messages as tensors: `values`, and `indices` into the flat model unless they cover it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.core.framing import Framing
from dflsim.core.messages import Message
from dflsim.core.operations import Tensors


def make_packet(indices: Tensor | None, values: Tensor, model: Tensor, parameters: int) -> Tensors:
    """The compressed parameters, followed by the statistics of `model`."""
    packet = {"values": torch.cat([values, model[parameters:]])}
    if indices is not None:
        packet["indices"] = torch.cat([indices, torch.arange(parameters, len(model), device=model.device)])
    return packet


def add_entries(vector: Tensor, indices: Tensor | None, values: Tensor, scale: float = 1.0) -> Tensor:
    """Adds a compressor's output to `vector`, in place."""
    if indices is None:
        return vector.add_(values, alpha=scale)
    return vector.scatter_add_(0, indices, values if scale == 1 else values * scale)


class Arrival(NamedTuple):
    """Which chunks of a packet arrived. Unlike a Message, it keeps no version alive and never changes."""

    framing: Framing
    bits: int

    @classmethod
    def of(cls, messages: Sequence[Message]) -> list["Arrival"]:
        return [cls(message.payload.framing, message.bits) for message in messages]

    def entries(self, packet: Tensors) -> tuple[Tensor, Tensor]:
        """The coordinates that arrived, and their values."""
        kept = on_device(self.framing.positions([self.bits])[0], packet["values"].device)
        indices = packet["indices"].index_select(0, kept) if "indices" in packet else kept
        return indices, packet["values"].index_select(0, kept)


def blend(own: Tensor, offered: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """own + sum a (value - own) / max(1, sum a), and that divisor, from sum a value and sum a.

    It overwrites those sums. This form keeps positive values positive.
    """
    divisor = weight.clamp(min=1)
    return offered.addcmul_(own, weight.sub_(divisor), value=-1).div_(divisor), divisor
