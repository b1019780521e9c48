"""Rewrites PyTorch's cross-entropy for many nodes.

Under vmap, nll_loss runs through a slow decomposition, and a softmax over a few classes is ten times faster
with the classes ahead of the rows.
"""

from typing import Any

import torch
from torch import Tensor, fx

from dflsim.compute.tracing.recording import aten

MEAN, SUM = 1, 2
MOST_CLASSES_TO_TURN = 16


def rewrite_losses(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if node.target in (aten._log_softmax.default, aten._log_softmax_backward_data.default):
            shape, dimension = node.meta["example"].shape, node.args[-2]
            if len(shape) == 2 and dimension in (1, -1) and shape[1] <= MOST_CLASSES_TO_TURN:
                forward = node.target is aten._log_softmax.default
                node.target = _log_softmax if forward else _log_softmax_backward
        elif node.target is aten.nll_loss_forward.default and len(node.args[0].meta["example"].shape) == 2:
            node.target = _nll_loss
        elif node.target is aten.nll_loss_backward.default and len(node.meta["example"].shape) == 2:
            node.target = _nll_loss_backward


def _log_softmax(outputs: Tensor, *_: Any) -> Tensor:
    return outputs.t().log_softmax(0).t()


def _log_softmax_backward(gradient: Tensor, logs: Tensor, _: int, dtype: torch.dtype) -> Tensor:
    return torch._log_softmax_backward_data(gradient.t(), logs.t(), 0, dtype).t()


def _labels_and_weights(targets: Tensor, weight: Tensor | None, ignored: int) -> tuple[Tensor, Tensor]:
    counted = targets != ignored
    labels = targets * counted
    return labels[None], counted if weight is None else weight[labels] * counted


def _nll_loss(
    logs: Tensor, targets: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    labels, weights = _labels_and_weights(targets, weight, ignored)
    losses, total = torch.where(weights != 0, logs.t().gather(0, labels)[0] * weights, 0).neg(), weights.sum()
    return losses.sum() / total if reduction == MEAN else losses.sum() if reduction == SUM else losses, total


def _nll_loss_backward(
    gradient: Tensor,
    logs: Tensor,
    targets: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    labels, weights = _labels_and_weights(targets, weight, ignored)
    shares = torch.where(weights != 0, (gradient / total if reduction == MEAN else gradient) * weights, 0)
    return torch.zeros_like(logs.t()).scatter(0, labels, shares.neg()[None]).t()
