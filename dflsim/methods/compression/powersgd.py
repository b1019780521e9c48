"""PowerSGD (Vogels et al., 2019)."""

import math

import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.framing import Section
from dflsim.core.functions import Tensors
from dflsim.core.noise import Noise
from dflsim.methods.compression.codec import Codec


class PowerSgd(Codec, kind="powersgd"):
    """For each matrix M, sends P = orthonormalized(M Q) and the new Q = M' P, which decode as P Q'."""

    rank: int = Field(2, ge=1)
    """The columns of P and Q. A layer that they would not shrink, such as a bias, is sent whole."""

    def _shrinks(self, shape: tuple[int, ...]) -> bool:
        return len(shape) > 1 and self.rank * (shape[0] + math.prod(shape[1:])) < math.prod(shape)

    def sections(self, shape: tuple[int, ...]) -> list[Section]:
        if not self._shrinks(shape):
            return [Section(math.prod(shape))]
        return [Section(shape[0] * self.rank), Section(math.prod(shape[1:]) * self.rank)]

    def keeps(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"q": (math.prod(shape[1:]), self.rank)} if self._shrinks(shape) else {}

    def code(self, layer: Tensor, state: Tensors, noise: Noise) -> Tensor:
        if not state:
            return layer
        m, q = layer.flatten(2), state["q"]
        # A column of zeros, as at first, would stay so.
        q = q.where(q.any(1, keepdim=True), noise.normal(q[0].numel()).view_as(q))
        p = torch.linalg.qr(m @ q).Q
        state["q"] = m.mT @ p
        return (p @ state["q"].mT).view_as(layer)

    def decodable(self, shape: tuple[int, ...], arrived: list[Tensor]) -> Tensor:
        """An entry needs its row of P and its row of Q."""
        if not self._shrinks(shape):
            return arrived[0]
        p, q = (each.unflatten(1, (each.shape[1] // self.rank, self.rank)).all(2) for each in arrived)
        return (p[:, :, None] & q[:, None]).flatten(1)
