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
    copies: dict[int, Any] = {}
    duplicate = copy.deepcopy(module, copies)
    for parameter in module.parameters():
        if parameter.requires_grad and (hooks := gradient_hooks(parameter)):
            add_hooks(copies[id(parameter)], _rebound(copy.deepcopy(hooks, copies), copies))
    for layer in duplicate.modules():
        _rebound(vars(layer), copies)
    return duplicate


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """Replaces each function in a deep copy that can hold on to a part of the original."""
    match value:
        case FunctionType() if value.__closure__ or value.__defaults__ or value.__kwdefaults__:
            return _twin(value, copies)
        case partial():
            function = _rebound(value.func, copies)
            value.__setstate__((function, value.args, value.keywords, vars(value)))  # type: ignore[attr-defined]
        case dict() | list():
            for key, old in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if (new := _rebound(old, copies)) is not old:
                    value[key] = new
        case tuple():
            members = [_rebound(each, copies) for each in value]
            if any(new is not old for new, old in zip(members, value, strict=True)):
                return getattr(value, "_make", type(value))(members)
    return value


def _twin(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """The same code, with the copies in its closure and its defaults."""
    if id(function) in copies:
        return copies[id(function)]

    def copy_of(held: Any) -> Any:
        return _rebound(held, copies) if isinstance(held, FunctionType) else copies.get(id(held), held)

    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    copies[id(function)] = copies[id(twin)] = twin
    twin.__dict__.update(function.__dict__)
    twin.__defaults__ = tuple(map(copy_of, function.__defaults__ or ()))
    twin.__kwdefaults__ = {name: copy_of(each) for name, each in (function.__kwdefaults__ or {}).items()}
    for old, new in zip(function.__closure__ or (), cells, strict=True):
        if old != CellType():
            new.cell_contents = copy_of(old.cell_contents)
    return twin
