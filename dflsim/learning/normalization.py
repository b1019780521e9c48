"""Pixels with a stated mean and deviation taken out, as torchvision's Normalize does."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Rescale = Callable[[Tensor], Tensor]


class Normalization(NamedTuple):
    """A pixel p in [0, 1] reaches the model as (p - mean) / std. Each is one number, or one a channel."""

    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)

    def rescaler(self, place: torch.device) -> Rescale:
        """For images in [-1, 1]. It comes after augmentation, so that a crop's padding stays black."""
        if self == Normalization():
            return lambda inputs: inputs
        mean, std = (torch.tensor(each, device=place).view(-1, 1, 1) for each in self)
        gain, offset = 0.5 / std, (0.5 - mean) / std
        return lambda images: torch.addcmul(offset, images, gain)
