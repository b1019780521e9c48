"""Krum and Multi-Krum (Blanchard et al., 2017)."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.gossip.robust import RobustRule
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
        n, votes = votes.shape[1], votes.where(arrived > 0, 0)
        f = max(0, (n - 3) // 2) if self.attackers is None else self.attackers
        # Entries at which all votes are zero, such as padding, would make a pair look closer than it is.
        counted = arrived * votes.any(1, keepdim=True)
        distances = torch.stack([_distances(votes, counted, j) for j in range(n)], 1)
        distances.nan_to_num_(math.inf, math.inf).diagonal(0, 1, 2).fill_(math.inf)
        scores = distances.sort().values[:, :, : max(1, n - f - 2)].sum(2)
        ranks = scores.argsort(stable=True).argsort()
        chosen = (ranks < self.keep)[:, :, None, None] & (arrived > 0)
        return (votes.where(chosen, 0).sum(1) / chosen.sum(1)).where(chosen.any(1), otherwise)

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if isinstance(compressor, Sparsifier):
            return "sparse votes have too few coordinates in common to be compared"
        return super().objection(compressor, with_server)

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        least = 2 * (self.attackers or 0) + 2
        if few := int((np.bincount(graph.targets, minlength=len(graph.names)) < least).sum()):
            return [f"krum needs {least} in-neighbours to tell votes apart, and {few} nodes have fewer"]
        return []


def _distances(votes: Tensor, counted: Tensor, j: int) -> Tensor:
    """Each vote's mean squared difference from vote j, over the entries that both have."""
    both = counted * counted[:, j, None]
    return (votes - votes[:, j, None]).square_().mul_(both).sum((2, 3)) / both.sum((2, 3))
