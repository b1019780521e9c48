"""Moving arrays to where the tensors are."""

from typing import Any

import torch
from numpy.typing import NDArray


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """It waits for no GPU. On a CPU it shares the array's memory, and keeps the GIL, which `to` would not."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)
