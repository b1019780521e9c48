"""Rules that limit what Byzantine neighbours can do."""

import math

import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.operations import Tensors
from dflsim.methods.gossip.value_rule import ValueRule

MOST_ROWS_TO_EXCHANGE = 48


def _ranked(own: Tensor, values: Tensor, arrived: Tensor) -> tuple[Tensor, Tensor]:
    """Per coordinate, the votes in rising order, followed by infinities; and the number of votes."""
    votes, count = torch.cat([own[None], values.masked_fill(~arrived, math.inf)]), 1 + arrived.sum(0)
    # A NaN would spread through the sort, so it counts as the most extreme vote.
    votes.nan_to_num_(math.inf, math.inf, -math.inf)
    if len(votes) > MOST_ROWS_TO_EXCHANGE:
        return votes.sort(0).values, count
    # An odd-even exchange sort works on whole rows, and is many times faster than sorting each column.
    for sweep in range(len(votes)):
        lower, upper = votes[sweep % 2 : -1 : 2], votes[sweep % 2 + 1 :: 2]
        smaller = torch.minimum(lower, upper)
        torch.maximum(lower, upper, out=upper)
        lower.copy_(smaller)
    return votes, count


class Median(ValueRule, kind="median"):
    """Per coordinate, the median of the node's own value and those that arrived."""

    def combine(self, own: Tensor, values: Tensor, arrived: Tensor, state: Tensors) -> Tensor:
        votes, count = _ranked(own, values, arrived)
        return votes.gather(0, torch.stack([(count - 1) >> 1, count >> 1])).mean(0)


class TrimmedMean(ValueRule, kind="trimmed_mean"):
    """Per coordinate, the mean without the extremes. Where too few arrived to trim, the node's own value."""

    trim: int | None = Field(None, ge=0)
    """Values dropped at each end, and so the attackers withstood. Default: a third of the votes."""

    def combine(self, own: Tensor, values: Tensor, arrived: Tensor, state: Tensors) -> Tensor:
        votes, count = _ranked(own, values, arrived)
        trim = count // 3 if self.trim is None else self.trim
        rank, kept = torch.arange(len(votes), device=own.device)[:, None], count - 2 * trim
        dropped = (rank < trim) | (rank >= count - trim)
        return torch.where(kept > 0, votes.masked_fill_(dropped, 0).sum(0) / kept, own)


class ClippedGossip(ValueRule, kind="clipped_gossip"):
    """w += sum_j z_j min(1, radius / |z_j|) / (neighbours + 1), where z_j = w_j - w as far as it arrived."""

    radius: float | None = Field(None, gt=0)
    """The longest pull that one neighbour has. Default: the median |z_j| of each step, whatever the model."""

    def combine(self, own: Tensor, values: Tensor, arrived: Tensor, state: Tensors) -> Tensor:
        pulls = values - own
        lengths = pulls.norm(dim=1, keepdim=True).nan_to_num_(math.inf, math.inf)
        radius = self.radius or lengths.sort(0).values[(len(lengths) - 1) // 2]
        # A pull that is not finite has no direction, and counts as none.
        clipped = pulls.mul_((radius / lengths).clamp_(max=1)).nan_to_num_(0, 0, 0)
        return own + clipped.sum(0) / (len(values) + 1)
