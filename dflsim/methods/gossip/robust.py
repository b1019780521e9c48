"""Rules that limit what Byzantine neighbours or clients can do."""

import math
from collections.abc import Iterator
from functools import cache

import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.functions import Tensors
from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.gossip.value_rule import ValueRule
from dflsim.methods.whole import Messages, Server, ServerMethod

MOST_VOTES_IN_A_NETWORK = 100
LARGEST = torch.finfo(torch.float32).max


def _merge_exchange(count: int) -> Iterator[tuple[int, int]]:
    """The pairs of Batcher's sorting network."""
    half = 1 << max(0, (count - 1).bit_length() - 1)
    bit = half
    while bit:
        merging, wanted, distance = half, 0, bit
        while distance:
            yield from ((low, low + distance) for low in range(count - distance) if low & bit == wanted)
            merging, wanted, distance = merging // 2, bit, merging - bit
        bit //= 2


@cache
def _exchanges(count: int, ranks: int) -> list[tuple[int, int, bool]]:
    """Those that the lowest `ranks` places depend on, each with whether its larger value is needed."""
    needed, kept = set(range(ranks)), []
    for low, high in reversed(list(_merge_exchange(count))):
        if low in needed or high in needed:
            kept.append((low, high, high in needed))
            needed |= {low, high}
    return kept[::-1]


def _lowest(votes: Tensor, arrived: Tensor, ranks: int) -> list[Tensor]:
    """For each coordinate, the lowest `ranks` votes in rising order. Lost ones count as highest."""
    # A NaN would spread through the sort, so it counts as the most extreme vote.
    votes = votes.nan_to_num(LARGEST).clamp_(min=(1 - 2 * arrived) * LARGEST)
    if votes.shape[1] > MOST_VOTES_IN_A_NETWORK:
        return list(votes.sort(1).values[:, :ranks].unbind(1))
    # A sorting network works on whole rows, which is many times faster than sorting each column.
    rows, spare = list(votes.unbind(1)), torch.empty_like(votes[:, 0])
    for low, high, larger_is_needed in _exchanges(len(rows), ranks):
        torch.minimum(rows[low], rows[high], out=spare)
        if larger_is_needed:
            torch.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]
    return rows[:ranks]


def _trimmed_mean(votes: Tensor, arrived: Tensor, trim: Tensor, ranks: int) -> Tensor:
    """The mean without `trim` votes at each end, or 0 if none is left. It reads only `ranks` votes."""
    count, rank = arrived.sum(1), torch.arange(ranks, device=votes.device).view(-1, 1, 1, 1)
    weights = ((rank >= trim) & (rank < count - trim)) / (count - 2 * trim).clamp(min=1)
    first, *others = _lowest(votes, arrived, ranks)
    mean = first.mul_(weights[0])
    for row, weight in zip(others, weights[1:], strict=True):
        mean.addcmul_(row, weight)
    return mean


class RobustRule(ServerMethod, ValueRule):
    """With a server, the votes are the clients' updates, whatever their rows, and the server has none."""

    def combine_uploads(self, votes: Tensor, arrived: Tensor) -> Tensor:
        """Like `combine_wave`, for one receiver that has no vote. Where it cannot decide, 0."""
        raise NotImplementedError

    def weight(self, samples: int) -> float:
        return 1.0

    def descent(self, state: Tensors, server: Server, inbox: Messages) -> Tensor:
        if not len(inbox):
            return torch.zeros_like(server.model)
        votes, arrived = inbox.values("update"), inbox.arrived("update")
        return self.combine_uploads(votes[None, :, None], arrived[None, :, None])[0]

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if with_server and isinstance(compressor, Sparsifier):
            return "an attacker would have the only vote on the coordinates that no one else chose"
        return super().objection(compressor, with_server)


class Median(RobustRule, kind="median"):
    """Per coordinate, the median of the node's own value and those that arrived."""

    def combine_wave(self, votes: Tensor, arrived: Tensor) -> Tensor:
        return _trimmed_mean(votes, arrived, ((arrived.sum(1) - 1) / 2).floor_(), votes.shape[1] // 2 + 1)

    def combine_uploads(self, votes: Tensor, arrived: Tensor) -> Tensor:
        return self.combine_wave(votes, arrived).where(arrived.sum(1) > 0, 0)


class TrimmedMean(RobustRule, kind="trimmed_mean"):
    """Per coordinate, the mean without the extremes. Where too few arrived to trim, the node's own value."""

    trim: int | None = Field(None, ge=0)
    """Values dropped at each end, and so the attackers withstood. Default: a third of the votes."""

    def combine_wave(self, votes: Tensor, arrived: Tensor) -> Tensor:
        mean = self.combine_uploads(votes, arrived)
        return mean if self.trim is None else mean.where(arrived.sum(1) > 2 * self.trim, votes[:, 0])

    def combine_uploads(self, votes: Tensor, arrived: Tensor) -> Tensor:
        count, voters = arrived.sum(1), votes.shape[1]
        if self.trim is None:
            return _trimmed_mean(votes, arrived, count // 3, voters - voters // 3)
        return _trimmed_mean(votes, arrived, torch.full_like(count, self.trim), max(1, voters - self.trim))


class ClippedGossip(RobustRule, kind="clipped_gossip"):
    """w += sum_j z_j min(1, radius / |z_j|) / (neighbours + 1), where z_j = w_j - w as far as it arrived."""

    radius: float | None = Field(None, gt=0)
    """The longest pull that one neighbour has. Default: the median |z_j| of each step, whatever the model."""

    def combine_wave(self, votes: Tensor, arrived: Tensor) -> Tensor:
        pulls = (votes[:, 1:] - votes[:, :1]).mul_(arrived[:, 1:])
        return votes[:, 0].add(self._clipped_sum(pulls), alpha=1 / votes.shape[1])

    def combine_uploads(self, votes: Tensor, arrived: Tensor) -> Tensor:
        return self._clipped_sum(votes * arrived) / arrived.sum(1).clamp(min=1)

    def _clipped_sum(self, pulls: Tensor) -> Tensor:
        lengths = pulls.norm(dim=(2, 3), keepdim=True).nan_to_num_(math.inf, math.inf)
        radius = self.radius or lengths.sort(1).values[:, (lengths.shape[1] - 1) // 2, None]
        # A pull that is not finite has no direction, and counts as none.
        return pulls.mul_((radius / lengths).clamp_(max=1)).nan_to_num_(0, 0, 0).sum(1)
