"""Krum and Multi-Krum (Blanchard et al., 2017)."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.gossip.robust import LARGEST, RobustRule
from dflsim.network.graph import Graph


class Krum(RobustRule, kind="krum"):
    """Takes the vote, of n, whose n - f - 2 nearest others are closest. What it lost stays as it was."""

    attackers: int | None = Field(None, ge=0)
    """f. Default: the most that n votes withstand, (n - 3) / 2 rounded down."""
    keep: int = Field(1, ge=1)
    """How many of the best votes are averaged. Above 1, it is Multi-Krum."""

    def combine_wave(self, votes: Tensor, arrived: Tensor) -> Tensor:
        return self._best(votes, arrived, otherwise=votes[:, 0])

    def combine_uploads(self, votes: Tensor, arrived: Tensor) -> Tensor:
        return self._best(votes, arrived, otherwise=torch.zeros_like(votes[:, 0]))

    def _best(self, votes: Tensor, arrived: Tensor, otherwise: Tensor) -> Tensor:
        n, votes = votes.shape[1], (votes * arrived).nan_to_num_(LARGEST)
        f = max(0, (n - 3) // 2) if self.attackers is None else self.attackers
        scores = _distances(votes, arrived).sort().values[:, :, : max(1, n - f - 2)].sum(2)
        chosen = arrived * (scores.argsort(stable=True).argsort() < self.keep)[:, :, None, None]
        return (votes.mul_(chosen).sum(1) / chosen.sum(1)).where(chosen.sum(1) > 0, otherwise)

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if isinstance(compressor, Sparsifier):
            return "sparse votes have too few coordinates in common to be compared"
        return super().objection(compressor, with_server)

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        least = 2 * (self.attackers or 0) + 2
        if few := int((np.bincount(graph.targets, minlength=len(graph.names)) < least).sum()):
            return [f"krum needs {least} in-neighbours to tell votes apart, and {few} nodes have fewer"]
        return []


def _distances(votes: Tensor, arrived: Tensor) -> Tensor:
    """Each pair's mean squared difference over the entries that both have, and infinity on the diagonal."""
    # Entries at which all votes are zero, such as padding, would make a pair look closer than it is.
    in_use = votes.abs().amax(1, keepdim=True).sign_().sum_to_size(arrived[:, :1].shape)
    distances = votes.new_full((len(votes), votes.shape[1], votes.shape[1]), math.inf)
    for j in range(1, votes.shape[1]):
        both = arrived[:, :j] * arrived[:, j, None]
        squares = (votes[:, :j] - votes[:, j, None]).square_().sum_to_size(both.shape)
        distances[:, j, :j] = distances[:, :j, j] = (squares * both).sum((2, 3)) / (in_use * both).sum((2, 3))
    return distances.nan_to_num_(math.inf, math.inf)
