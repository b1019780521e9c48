"""BatchNorm over some of a batch's rows, so that a padded batch trains exactly as the short one would."""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SIGNATURE = inspect.signature(F.batch_norm)


class MaskedBatchNorm(TorchFunctionMode):
    """`weights` is 1 / n for each of the n real rows, and 0 for padding."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self._weights = weights
        self._rows = weights.sign().sum()
        self.has_variance = (self._rows - 1).clamp(max=1)
        """0 for a single row, on which BatchNorm uses its running statistics. Otherwise 1."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm:
            call = _SIGNATURE.bind(*args, **(kwargs or {}))
            call.apply_defaults()
            if call.arguments["training"] and len(call.args[0]) == len(self._weights):
                return self._normalize(*call.args)
        return func(*args, **(kwargs or {}))

    def _normalize(
        self,
        inputs: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        scale: Tensor | None,
        shift: Tensor | None,
        _: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        values = inputs.reshape(*inputs.shape[:2], -1)
        shares = self._weights[:, None]
        mean = (values.mean(2) * shares).sum(0)
        variance = ((values - mean[:, None]).square().mean(2) * shares).sum(0)
        if running_mean is not None and running_var is not None:
            count, fresh = self._rows * values.shape[2], self.has_variance
            with torch.no_grad():
                running_mean.add_((mean - running_mean) * (momentum * fresh))
                running_var.add_(
                    (variance * count / (count - 1).clamp(min=1) - running_var) * (momentum * fresh)
                )
            mean, variance = (
                fresh * mean + (1 - fresh) * running_mean,
                fresh * variance + (1 - fresh) * running_var,
            )
        gain = (variance + eps).rsqrt() if scale is None else (variance + eps).rsqrt() * scale
        outputs = (values - mean[:, None]) * gain[:, None]
        return (outputs if shift is None else outputs + shift[:, None]).view_as(inputs)
