"""SGD, Adam and AdamW as torch.optim defines them, on a matrix with a row for each node."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.core import devices
from dflsim.learning.optimizers import Adam, AdamW
from dflsim.learning.training import TrainSettings

MOMENTS = ("first moment", "second moment")

MOST_MERGED_COLUMNS = 2**12
"""On a CPU, copying a wider gradient takes longer than a call of its own."""


class Piece(NamedTuple):
    """The gradient of some columns. Columns that are in no piece are left alone, as PyTorch leaves them."""

    columns: slice
    gradient: Tensor
    skipped: Tensor | None = None
    """For each node, how many earlier steps gave these columns no gradient."""


def merged(pieces: Sequence[Piece]) -> list[Piece]:
    """Joins neighbours, so that a wave's step takes a few calls however many layers the model has."""
    most = MOST_MERGED_COLUMNS if devices.is_host(pieces[0].gradient.device) else math.inf
    runs: list[list[Piece]] = []
    for piece in pieces:
        last = runs[-1][-1] if runs else piece
        widest = max(last.gradient.shape[1], piece.gradient.shape[1])
        if runs and last.columns.stop == piece.columns.start and widest <= most:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [
        Piece(
            slice(run[0].columns.start, run[-1].columns.stop), torch.cat([each.gradient for each in run], 1)
        )
        if len(run) > 1
        else run[0]._replace(gradient=run[0].gradient.contiguous())
        for run in runs
    ]


def whole(pieces: Sequence[Piece], parameters: Tensor) -> Piece:
    """With zeros for the parameters that got no gradient."""
    joined = Piece(slice(0, parameters.shape[1]), torch.zeros_like(parameters))
    for piece in pieces:
        joined.gradient[:, piece.columns] = piece.gradient
    return joined


def norms(pieces: Sequence[Piece]) -> Tensor:
    """Of each node's gradient."""
    each = [piece.gradient.norm(dim=1) for piece in pieces]
    return torch.stack(each).norm(dim=0) if len(each) > 1 else each[0]


def regularize(settings: TrainSettings, parameters: Tensor, pieces: Sequence[Piece]) -> None:
    """Clips the gradient and then adds the weight decay, in place."""
    if settings.clip is not None:
        factors = (settings.clip / (norms(pieces)[:, None] + 1e-6)).clamp_(max=1)
        for piece in pieces:
            piece.gradient.mul_(factors)
    if settings.coupled_decay:
        for piece in pieces:
            piece.gradient.add_(parameters[:, piece.columns], alpha=settings.coupled_decay)


def take_step(
    settings: TrainSettings,
    parameters: Tensor,
    moments: Sequence[Tensor],
    pieces: Sequence[Piece],
    rates: Tensor,
    numbers: Tensor,
) -> None:
    """`numbers` counts each node's steps, this one included. The gradients are overwritten."""
    if isinstance(settings.optimizer, AdamW) and settings.weight_decay:
        for piece in pieces:
            parameters[:, piece.columns].mul_(1 - rates * settings.weight_decay)
    if isinstance(settings.optimizer, Adam):
        _adam(settings, parameters, moments, pieces, rates, numbers)
        return
    for columns, gradient, _ in pieces:
        if settings.momentum:
            velocity = moments[0][:, columns]
            torch.add(gradient, velocity, alpha=settings.momentum, out=velocity)
            gradient = gradient.add_(velocity, alpha=settings.momentum) if settings.nesterov else velocity
        parameters[:, columns].addcmul_(gradient, rates, value=-1)


def _adam(
    settings: TrainSettings,
    parameters: Tensor,
    moments: Sequence[Tensor],
    pieces: Sequence[Piece],
    rates: Tensor,
    numbers: Tensor,
) -> None:
    # The fused kernel takes one rate. Under a schedule it moves zeros at rate 1, and each node scales that.
    constant = settings.schedule.kind == "constant" and not settings.schedule.warmup
    moved = parameters if constant else torch.zeros_like(parameters)
    rows, means, squares = (
        [row for piece in pieces for row in each[:, piece.columns].unbind()] for each in (moved, *moments)
    )
    gradients = [row for piece in pieces for row in piece.gradient.unbind()]
    steps = [
        each
        for piece in pieces
        for each in (numbers if piece.skipped is None else numbers - piece.skipped).unbind()
    ]
    # torch.optim's own entry to this kernel imports the compiler, which takes a second.
    torch._fused_adam_(
        rows, gradients, means, squares, [], steps,
        lr=settings.lr if constant else 1.0, beta1=settings.betas[0], beta2=settings.betas[1],
        weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
    )  # fmt: skip
    if not constant:
        parameters.addcmul_(moved, rates)
