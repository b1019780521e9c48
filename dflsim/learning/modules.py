"""Making and copying a model's modules."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

HOOK_LISTS: dict[str, Any] = {
    "_backward_hooks": Tensor.register_hook,
    "_post_accumulate_grad_hooks": Tensor.register_post_accumulate_grad_hook,
}


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds every global generator that a user's model might draw from, and restores them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def gradient_hooks(parameter: Tensor) -> list[tuple[str, Any]]:
    """Each hook on a parameter, with its key in HOOK_LISTS. Copying and pickling both drop them."""
    return [(name, hook) for name in HOOK_LISTS for hook in (getattr(parameter, name) or {}).values()]


def add_hooks(parameter: Tensor, hooks: list[tuple[str, Any]]) -> None:
    for name, hook in hooks:
        HOOK_LISTS[name](parameter, hook)


def copy_module(module: nn.Module) -> nn.Module:
    """A deep copy that keeps its parameters' hooks, and whose closures refer to the copy.

    After `copy.deepcopy`, a hook such as `lambda *_: self.scale` still reads the original's parameters.
    """
    hooks = {parameter: gradient_hooks(parameter) for parameter in module.parameters()}
    held = [vars(layer) for layer in module.modules()], list(hooks.values())
    twins = {id(function): (function, _with_own_cells(function)) for function in _functions(held)}
    memo: dict[int, Any] = {key: twin for key, (_, twin) in twins.items()}
    duplicate = copy.deepcopy(module, memo)
    for parameter, own in hooks.items():
        if own and parameter.requires_grad:
            add_hooks(memo[id(parameter)], copy.deepcopy(own, memo))
    for function, twin in twins.values():
        twin.__defaults__ = tuple(memo.get(id(each), each) for each in function.__defaults__ or ())
        twin.__kwdefaults__ = {
            key: memo.get(id(each), each) for key, each in (function.__kwdefaults__ or {}).items()
        }
        for old, new in zip(function.__closure__ or (), twin.__closure__ or (), strict=True):
            if old != CellType():
                new.cell_contents = memo.get(id(old.cell_contents), old.cell_contents)
    return duplicate


def _functions(value: Any) -> Iterator[FunctionType]:
    """Those in a module's attributes that can hold on to a part of it."""
    if isinstance(value, FunctionType) and (value.__closure__ or value.__defaults__ or value.__kwdefaults__):
        yield value
    elif isinstance(value, partial):
        yield from _functions(value.func)
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _functions(member)


def _with_own_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    twin.__dict__.update(function.__dict__)
    return twin
