"""A user's function, class or object as a component, and its failures as one line."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dflsim.config.ownership import is_library
from dflsim.config.plugins import Plugin
from dflsim.errors import InputError
from dflsim.learning.keywords import check_keywords

_PACKAGE = Path(__file__).parents[1]


def with_object_as_plugin(value: Any) -> Any:
    """An object goes by a name that no file can load, since its class alone would have other settings."""
    given = value if isinstance(value, dict) else {"kind": value}
    target = given.get("kind")
    if not callable(target) or hasattr(target, "__qualname__"):
        return given if isinstance(value, str) else value
    plugin, name = (
        Plugin.of(target),
        getattr(getattr(target, "func", None), "__name__", type(target).__name__),
    )
    return {**given, "kind": Plugin(f"object:<{name}>", plugin.digest, target)}


def of_outputs_and_targets(target: Any, keys: Mapping[str, Any]) -> Callable[..., Any]:
    """A class is built from the keys, and a function takes them after its two tensors."""
    if not callable(target):
        raise ValueError(f"expected a function or a class, not {type(target).__name__}")
    if isinstance(target, type):
        check_keywords(target, keys)
        return target(**_with_tensors(target, keys))
    called = target.forward if isinstance(target, torch.nn.Module) else target
    if inspect.isbuiltin(called):
        return partial(target, **keys)
    try:
        tensors = inspect.signature(called).bind_partial(None, None).arguments
    except TypeError:
        raise ValueError("it must take two arguments, (outputs, targets)") from None
    check_keywords(called, keys, supplied=list(tensors))
    return partial(target, **_with_tensors(called, keys)) if keys else target


def _with_tensors(target: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A file can only hold a list where a tensor is wanted, as for class weights."""
    parameters = inspect.signature(target).parameters
    wanted = {name for name, each in parameters.items() if "Tensor" in str(each.annotation)}
    return {
        key: torch.tensor(value, dtype=torch.float32) if key in wanted and isinstance(value, list) else value
        for key, value in keys.items()
    }


def explained(error: BaseException) -> str:
    """The error's first line, and the innermost line of the user's, or else a library's, that led to it."""
    frames = [(Path(each.filename), each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    ours = (_PACKAGE, Path(torch.__file__).parent, Path(traceback.__file__).with_name("contextlib.py"))
    frames = [(path, line) for path, line in frames if not any(map(path.is_relative_to, ours))]
    frames = [(path, line) for path, line in frames if not is_library(path)] or frames
    place = f" ({frames[-1][0].name}, line {frames[-1][1]})" if frames else ""
    return (str(error).strip().splitlines() or [type(error).__name__])[0] + place


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns what a user's code raises into one line, which starts with `what`."""
    try:
        yield
    except InputError, MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {explained(error)}") from error
