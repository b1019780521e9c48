"""Where the arithmetic runs, and how a window's arrays get there."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core import devices

CPU_TASK_BYTES = 2**23
"""About the cache that one core has to itself."""
CARD_TASK_SHARE = 1 / 8


@dataclass(frozen=True)
class Device:
    place: torch.device
    card_bytes: int = 0
    """The memory of a GPU. There, launches and uploads are the cost, and one thread issues all work."""

    @classmethod
    def named(cls, name: str) -> Device:
        place = torch.device(name)
        return cls(place, torch.cuda.get_device_properties(place).total_memory if name == "cuda" else 0)

    @property
    def is_card(self) -> bool:
        return self.card_bytes > 0

    @property
    def task_bytes(self) -> int:
        """Waves are split into tasks that make about this much."""
        return int(self.card_bytes * CARD_TASK_SHARE) if self.is_card else CPU_TASK_BYTES

    def upload(self, array: NDArray[Any]) -> Tensor:
        return devices.on_device(np.ascontiguousarray(array), self.place)


class Rows(NamedTuple):
    """Some rows of a matrix. Only a card needs them as a tensor."""

    on_host: NDArray[np.int64]
    on_card: Tensor | None


class Column:
    """An array with a row for each of a window's operations, which is uploaded once and sliced by tasks."""

    def __init__(self, array: NDArray[Any], device: Device) -> None:
        self.on_host = np.ascontiguousarray(array)
        self._on_card = device.upload(self.on_host) if device.is_card else None

    def __getitem__(self, span: slice) -> Tensor:
        # Slicing a tensor gives up the GIL, which costs threads more than the slice.
        return torch.from_numpy(self.on_host[span]) if self._on_card is None else self._on_card[span]

    def rows(self, span: slice = slice(None)) -> Rows:
        return Rows(self.on_host[span], None if self._on_card is None else self._on_card[span])


class ChunkMasks:
    """Masks that travel to the device as bits."""

    def __init__(self, packed: NDArray[np.uint8], chunks: int, device: Device, dtype: torch.dtype) -> None:
        self._bytes, self._chunks = device.upload(packed).int(), chunks
        self._bits_of_byte = (
            torch.arange(256, device=device.place)[:, None] >> torch.arange(8, device=device.place) & 1
        ).to(dtype)

    def __getitem__(self, span: slice) -> Tensor:
        """1 for each chunk that arrived, and 0 for the others."""
        return torch.embedding(self._bits_of_byte, self._bytes[span]).flatten(1)[:, : self._chunks]
