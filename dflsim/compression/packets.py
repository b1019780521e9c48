"""Compressed messages as tensors: `values`, and `indices` into the flat model unless they cover it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.devices import on_device
from dflsim.framing import Framing
from dflsim.messages import Message
from dflsim.operations import Tensors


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
        joined = Joined([self], [packet])
        return joined.take("indices") if "indices" in packet else joined.positions, joined.take("values")


class Joined:
    """What arrived of packets with one framing, end to end. One call then does the work of one for each."""

    def __init__(self, arrivals: Sequence[Arrival], packets: Sequence[Tensors]) -> None:
        positions, self.counts = arrivals[0].framing.positions([arrival.bits for arrival in arrivals])
        self.positions, self._packets = on_device(positions, packets[0]["values"].device), packets

    def take(self, name: str) -> Tensor:
        parts = [packet[name] for packet in self._packets]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).index_select(0, self.positions)

    def sums(self, values: Tensor) -> Tensor:
        """For each packet, the sum over its entries."""
        return torch.stack([each.sum() for each in values.split_with_sizes(self.counts.tolist())])


def blend(own: Tensor, offered: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """own + sum a (value - own) / max(1, sum a), and that divisor, from sum a value and sum a.

    It overwrites those sums. This form keeps positive values positive.
    """
    divisor = weight.clamp(min=1)
    return offered.addcmul_(own, weight.sub_(divisor), value=-1).div_(divisor), divisor
