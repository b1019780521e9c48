"""Runs a module just as PyTorch would. Every faster form is recorded from this, and checked against it."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dflsim.compute.tracing.batch_norm import MaskedBatchNorm
from dflsim.errors import InputError
from dflsim.learning.data import DataShape
from dflsim.learning.flat import FlatModule

Purpose = Literal["train", "train padded", "gradient", "outputs"]
"""The gradient in training mode; the same with BatchNorm blind to rows of weight 0; the gradient in
evaluation mode; the outputs in evaluation mode."""


class Result(NamedTuple):
    tensors: Sequence[Tensor]
    """The outputs, or a flat gradient for each of `used`."""
    used: tuple[int, ...] = ()
    """The positions of the parameters that got a gradient. PyTorch's optimizers leave the others alone."""


def row_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Classes come ahead of rows in `outputs`, which makes reductions over a few of them ten times faster."""
    if targets.is_floating_point():
        return (outputs - targets.mT).square().sum(-2) / 2
    # This is cross-entropy. Under vmap, F.cross_entropy runs in Python and imports sympy.
    return -outputs.log_softmax(-2).gather(-2, targets.unsqueeze(-2)).squeeze(-2)


def run_module(flat: FlatModule, shape: DataShape, purpose: Purpose, tensors: Sequence[Tensor]) -> Result:
    """`tensors` are the model's views, the inputs and, for a gradient, the targets and the rows' weights."""
    views, (inputs, *loss_arguments) = tensors[: flat.view_count], tensors[flat.view_count :]
    module = flat.module
    module.train(purpose.startswith("train"))
    norms = [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    if len(inputs) == 1:
        # One row has no variance, so BatchNorm uses its running statistics.
        for norm in norms:
            norm.eval()
    # Fused attention gives wrong gradients under vmap on a CPU, and hides its dropout from the recorder.
    with flat.holding(views), sdpa_kernel(SDPBackend.MATH):
        if purpose == "outputs":
            return Result([_checked(module(inputs), shape, len(inputs))])
        targets, weights = loss_arguments
        masking = MaskedBatchNorm(weights) if purpose == "train padded" else None
        counters = [norm.num_batches_tracked for norm in norms if masking and norm.track_running_stats]
        counts = [counter.clone() for counter in counters if counter is not None]
        with torch.enable_grad():
            with masking or nullcontext():
                outputs = _checked(module(inputs), shape, len(inputs))
            (row_losses(outputs.t(), targets) * weights).sum().backward()
        for counter, count in zip(counters, counts, strict=True):
            assert masking is not None
            assert counter is not None
            counter.copy_(torch.where(masking.has_variance > 0, counter, count))
        gradients = {
            at: each.grad for at, each in enumerate(flat.parameters.values()) if each.grad is not None
        }
        # Embeddings may give sparse gradients.
        return Result([each.to_dense().reshape(-1) for each in gradients.values()], tuple(gradients))


def _checked(outputs: Tensor, shape: DataShape, rows: int) -> Tensor:
    expected = rows, shape.outputs
    if not isinstance(outputs, Tensor) or outputs.dim() != 2 or len(outputs) != rows:
        raise InputError(f"model: forward() must return one tensor of shape {list(expected)}")
    if outputs.shape[1] < expected[1] or (shape.regression and outputs.shape != expected):
        raise InputError(f"model: it has {outputs.shape[1]} outputs, and the data need {expected[1]}")
    return outputs
