"""Calling a user's function with a scenario's keys, and fingerprinting Python objects."""

import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from dflsim.errors import suggestion


def check_keywords(target: Callable[..., Any], keys: Collection[str], supplied: Collection[str] = ()) -> None:
    """Refuse keys that `target` does not take, and arguments that neither the keys nor dflsim supply."""
    name = getattr(target, "__name__", type(target).__name__)
    parameters = inspect.signature(target).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    choices = {each.name for each in named} - set(supplied)
    for key in keys:
        if key in supplied:
            raise ValueError(f"'{key}' is passed to {name} by dflsim, and cannot be set")
        if key not in choices and not takes_any:
            hint = suggestion(key, choices) if choices else "it takes no keys"
            raise ValueError(f"{name} has no argument '{key}'; {hint}")
    for each in named:
        if each.default is each.empty and each.name in choices and each.name not in keys:
            raise ValueError(f"{name} needs the argument '{each.name}'; give it as a key beside `kind`")


def fingerprint(value: Any) -> str:
    """A hash of arrays, or of code and the values that it refers to; the same in every process."""
    digest = hashlib.sha256()
    for piece in _pieces(value, {}):
        digest.update(piece.encode() + b"\0" if isinstance(piece, str) else piece)
    return digest.hexdigest()[:16]


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[str | memoryview]:
    if isinstance(value, torch.Tensor):
        yield f"{value.dtype} {value.shape} {value.requires_grad}"
        if not torch.nn.parameter.is_lazy(value):
            yield value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype} {value.shape}"
        yield value.ravel().view(np.uint8).data
    elif (parts := _parts(value)) is None:
        yield re.sub(r" at 0x\w+| from '.*'", "", repr(value)) if not isinstance(value, str) else repr(value)
    elif id(value) not in seen:
        yield f"{type(value).__name__} {len(parts)}"
        for part in parts:
            yield from _pieces(part, seen | {id(value): value})


def _parts(value: Any) -> list[Any] | None:
    """What `value` is made of, or None where its repr says enough."""
    match value:
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case types.CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case types.FunctionType() if _is_users(value):
            used = inspect.getclosurevars(value).nonlocals
            named = {
                name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__
            }
            return [value.__name__, value.__code__, value.__defaults__, value.__kwdefaults__, used, named]
        case type() if _is_users(value):
            own = {name: each for name, each in vars(value).items() if name not in _BOOKKEEPING}
            return [value.__name__, value.__bases__, own]
        case types.FunctionType() if hasattr(value, "__wrapped__"):
            return [inspect.unwrap(value)]
        case _ if isinstance(value, torch.nn.Module) or _is_users(type(value)):
            return [type(value), getattr(value, "__dict__", {})]
    return None


_BOOKKEEPING = {"__module__", "__firstlineno__", "__slotnames__", "__annotations__"}
"""Class attributes that change with where the class is written, or once it has been copied."""


def _names(code: types.CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each)]
    return [*code.co_names, *inner]


def _is_users(definition: Any) -> bool:
    """Whether a class or function is the user's own; a library's is known by its name alone."""
    package = (definition.__module__ or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = package != "__main__" and re.search("(site|dist)-packages", file)
    return not (installed or package == "dflsim" or package in sys.stdlib_module_names)
