"""Copies of modules that keep the hooks on their parameters, which deepcopy and pickle drop."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

Hook = Callable[..., Any]


def hooks_of(parameter: Tensor) -> list[Hook]:
    return [*(parameter._backward_hooks or {}).values()]


def with_hooks(parameter: Tensor, hooks: list[Hook]) -> None:
    for hook in hooks:
        parameter.register_hook(hook)


def copy_module(module: nn.Module) -> nn.Module:
    copies: dict[int, Any] = {}
    copied = copy.deepcopy(module, copies)
    for original, parameter in zip(module.parameters(), copied.parameters(), strict=True):
        if parameter.requires_grad:
            # A hook that is a method of the module becomes one of the copy.
            with_hooks(parameter, copy.deepcopy(hooks_of(original), copies))
    return copied
