"""Scaled sign and QSGD."""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.methods.compression.compressor import Quantizer


class Sign(Quantizer, kind="sign"):
    """Signs, times the mean magnitude. One bit has no room for zero."""

    def entry_bits(self) -> int:
        return 1

    def quantize(self, vector: Tensor, rng: np.random.Generator) -> Tensor:
        return torch.copysign(vector.abs().mean(), vector)


class Qsgd(Quantizer, kind="qsgd"):
    """Magnitudes over the norm, rounded at random to one of s levels (Alistarh et al., 2017)."""

    levels: int = Field(127, ge=1, le=2**23)
    """s. An entry takes the bits that its 2s + 1 values need: 8 by default."""

    def entry_bits(self) -> int:
        return (2 * self.levels).bit_length()

    def shrinkage(self, length: int) -> float:
        return 1 + min(length / self.levels**2, math.sqrt(length) / self.levels)

    def quantize(self, vector: Tensor, rng: np.random.Generator) -> Tensor:
        unit = (vector.norm() / self.levels).clamp(min=torch.finfo(vector.dtype).tiny)
        dither = on_device(rng.random(len(vector), np.float32), vector.device)
        return dither.addcdiv_(vector, unit).floor_().clamp_(-self.levels, self.levels).mul_(unit)
