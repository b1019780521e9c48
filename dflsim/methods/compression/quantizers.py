"""Scaled sign and QSGD."""

import math

import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.noise import Noise
from dflsim.methods.compression.compressor import Quantizer


class Sign(Quantizer, kind="sign"):
    """Signs, times the mean magnitude. One bit has no room for zero."""

    def entry_bits(self) -> int:
        return 1

    def quantize_wave(self, vectors: Tensor, noise: Noise) -> Tensor:
        return torch.copysign(vectors.abs().mean(1, keepdim=True), vectors)


class Qsgd(Quantizer, kind="qsgd"):
    """Magnitudes over the norm, rounded at random to one of s levels (Alistarh et al., 2017)."""

    levels: int = Field(127, ge=1, le=2**23)
    """s. An entry takes the bits that its 2s + 1 values need: 8 by default."""

    def entry_bits(self) -> int:
        return (2 * self.levels).bit_length()

    def shrinkage(self, length: int) -> float:
        return 1 + min(length / self.levels**2, math.sqrt(length) / self.levels)

    def quantize_wave(self, vectors: Tensor, noise: Noise) -> Tensor:
        units = (vectors.norm(dim=1, keepdim=True) / self.levels).clamp(min=torch.finfo(vectors.dtype).tiny)
        dither = noise.uniform(vectors.shape[1])
        return dither.addcdiv_(vectors, units).floor_().clamp_(-self.levels, self.levels).mul_(units)
