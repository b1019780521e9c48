"""Runs a module just as PyTorch would. Every faster form is recorded from this, and checked against it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dflsim.compute.tracing.batch_norm import MaskedBatchNorm
from dflsim.errors import InputError
from dflsim.learning.calling import outputs_of
from dflsim.learning.data import DataShape
from dflsim.learning.flat import FlatModule
from dflsim.learning.objectives import Loss
from dflsim.learning.own_code import blaming

Purpose = Literal["train", "train padded", "gradient", "outputs"]
"""The gradient in training mode; the same with BatchNorm and a user's loss blind to rows of weight 0; the
gradient in evaluation mode; the outputs in evaluation mode."""


class Result(NamedTuple):
    tensors: Sequence[Tensor]
    """The outputs, or a flat gradient for each of `used` and then the loss."""
    used: tuple[int, ...] = ()
    """The positions of the parameters that got a gradient. PyTorch's optimizers leave the others alone."""


def run_module(
    flat: FlatModule,
    shape: DataShape,
    loss: Loss,
    purpose: Purpose,
    tensors: Sequence[Tensor],
    explain: bool = False,
) -> Result:
    """`tensors` are the model's views, the inputs and, for a gradient, the targets and the rows' weights.

    With `explain`, what a user's code raises becomes one line.
    """
    views, (inputs, *loss_arguments) = tensors[: flat.view_count], tensors[flat.view_count :]
    module, blame = flat.module, blaming if explain else nullcontext
    module.train(purpose.startswith("train"))
    norms = [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    if len(inputs) == 1:
        # One row has no variance, so BatchNorm uses its running statistics.
        for norm in norms:
            norm.eval()
    failure = f"model: it fails on rows of shape {list(shape.inputs)} and type {_type(inputs)}"
    with flat.holding(views), _open_layers(module), blame(failure):
        if purpose == "outputs":
            return Result([outputs_of(module, inputs, shape)])
        targets, weights = loss_arguments
        masking = MaskedBatchNorm(weights) if purpose == "train padded" else None
        counters = [norm.num_batches_tracked for norm in norms if masking and norm.track_running_stats]
        counts = [counter.clone() for counter in counters if counter is not None]
        with torch.enable_grad():
            with masking or nullcontext():
                outputs = outputs_of(module, inputs, shape)
            if not outputs.requires_grad:
                raise InputError("model: its outputs have no gradient with respect to any trained parameter")
            with blame(
                f"train.objective: it fails on outputs of shape {list(outputs.shape)} "
                f"and {_type(targets)} targets of shape {list(targets.shape)}"
            ):
                value = loss(outputs, targets, weights, purpose == "train padded")
            value.backward()
        for counter, count in zip(counters, counts, strict=True):
            assert masking is not None
            assert counter is not None
            counter.copy_(torch.where(masking.has_variance > 0, counter, count))
        gradients = {
            at: each.grad for at, each in enumerate(flat.parameters.values()) if each.grad is not None
        }
        # Embeddings may give sparse gradients.
        flattened = _apart([each.to_dense().reshape(-1) for each in gradients.values()])
        return Result([*flattened, value.detach()], tuple(gradients))


def _apart(gradients: list[Tensor]) -> list[Tensor]:
    """Autograd can give two parameters views of one gradient, and the optimizers overwrite gradients."""
    places = [each.untyped_storage().data_ptr() for each in gradients]
    return [each.clone() if places[at] in places[:at] else each for at, each in enumerate(gradients)]


@contextmanager
def _open_layers(module: nn.Module) -> Iterator[None]:
    """Turns off the fused layers that a recording cannot hold.

    Fused attention gives wrong gradients under vmap on a CPU. It and cuDNN's recurrent layers hide their
    dropout from the recorder, and the fast path of nn.Transformer reads its masks' values.
    """
    mha, cudnn = torch.backends.mha, torch.backends.cudnn
    fast_path, with_cudnn = mha.get_fastpath_enabled(), cudnn.enabled
    mha.set_fastpath_enabled(False)
    cudnn.enabled = with_cudnn and not any(isinstance(each, nn.RNNBase) for each in module.modules())
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        mha.set_fastpath_enabled(fast_path)
        cudnn.enabled = with_cudnn


def _type(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
