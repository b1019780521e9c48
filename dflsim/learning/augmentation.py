"""Random crops and flips of a batch of images."""

from collections.abc import Collection
from typing import Literal

import torch
import torch.nn.functional as F

Augmentation = Literal["crop", "flip"]

PADDING = 4
BLACK = -1.0


def augment(images: torch.Tensor, kinds: Collection[str], draws: torch.Tensor) -> torch.Tensor:
    """Augment [N, C, H, W] images; `draws` is [N, 3] uniforms for the top, the left and the flip."""
    if "crop" in kinds:
        count, _, height, width = images.shape
        windows = F.pad(images, [PADDING] * 4, value=BLACK).unfold(2, height, 1).unfold(3, width, 1)
        # A float64 draw can round up to 1 on its way to float32.
        top, left = (draws[:, :2] * (2 * PADDING + 1)).long().clamp(max=2 * PADDING).unbind(1)
        images = windows[torch.arange(count, device=images.device), :, top, left]
    if "flip" in kinds:
        images = torch.where(draws[:, 2, None, None, None] < 0.5, images.flip(3), images)
    return images
