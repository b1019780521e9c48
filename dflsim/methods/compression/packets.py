"""Compressed messages: the compressor's entries, followed by the model's statistics."""

import torch
from torch import Tensor

from dflsim.core.functions import Entries


def make_packet(entries: Entries, models: Tensor, parameters: int) -> Entries:
    """The statistics are those of `models`."""
    indices, values = entries
    if models.shape[1] == parameters:
        return entries
    if indices is not None:
        statistics = torch.arange(parameters, models.shape[1], device=models.device)
        indices = torch.cat([indices, statistics.expand(len(models), -1)], 1)
    return Entries(indices, with_statistics(values, models, parameters))


def with_statistics(values: Tensor, models: Tensor, parameters: int) -> Tensor:
    """Each row of `values`, followed by the statistics of its model."""
    return values if models.shape[1] == parameters else torch.cat([values, models[:, parameters:]], 1)


def blend(own: Tensor, offered: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """own + sum a (value - own) / max(1, sum a), and that divisor, from sum a value and sum a.

    It overwrites those sums. This form keeps positive values positive.
    """
    divisor = weight.clamp(min=1)
    return offered.addcmul_(own, weight.sub_(divisor), value=-1).div_(divisor), divisor
