"""Hands a batch to a model in the form that it takes, and checks what it gives back."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dflsim.errors import InputError
from dflsim.learning.data import DataShape


def outputs_of(module: nn.Module, inputs: Tensor, shape: DataShape) -> Tensor:
    """[rows, outputs], or for tokens [rows, positions, outputs]."""
    return _checked(_logits(_called(module, inputs, shape.input_names)), shape, len(inputs))


def _called(module: nn.Module, inputs: Tensor, names: tuple[str, ...] | None) -> Any:
    if names is None:
        return module(inputs)
    named = {name: inputs[:, at].contiguous() for at, name in enumerate(names)}
    arguments = list(inspect.signature(module.forward).parameters.values())
    if (
        len(arguments) == 1
        and arguments[0].name not in names
        and arguments[0].kind != inspect.Parameter.VAR_KEYWORD
    ):
        return module(named if len(names) > 1 else named[names[0]])
    return module(**named)


def _logits(outputs: Any) -> Any:
    return (
        outputs.get("logits", outputs)
        if isinstance(outputs, Mapping)
        else getattr(outputs, "logits", outputs)
    )


def _checked(outputs: Any, shape: DataShape, rows: int) -> Tensor:
    leading = [rows, shape.positions] if shape.task == "tokens" else [rows]
    if isinstance(outputs, Tensor) and shape.outputs == 1 and outputs.numel() == rows and outputs.dim() < 2:
        return outputs.view(rows, 1)
    if not isinstance(outputs, Tensor) or list(outputs.shape[:-1]) != leading:
        found = (
            f"shape {list(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        )
        raise InputError(
            f"model: forward() must return one tensor of shape {[*leading, shape.outputs]}, "
            f"or that as `logits`, not {found}"
        )
    width = outputs.shape[-1]
    if width < shape.outputs or (width > shape.outputs and shape.task in ("regression", "multilabel")):
        hint = "; for one logit, set data.task to multilabel" if (width, shape.outputs) == (1, 2) else ""
        raise InputError(f"model: it has {width} outputs, and the data need {shape.outputs}{hint}")
    return outputs
