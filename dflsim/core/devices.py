"""Moving arrays to where the tensors are."""

from typing import Any

import torch
from numpy.typing import NDArray


def is_host(device: torch.device) -> bool:
    """Whether tensors on this device share their memory with NumPy."""
    return device.type == "cpu"


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """It waits for no GPU. On a CPU it shares the array's memory, and keeps the GIL, which `to` would not."""
    tensor = torch.from_numpy(array)
    return tensor if is_host(device) else tensor.to(device, non_blocking=True)
