"""Calls a user's function on a wave, and stops the run at a mistake that would otherwise go unseen."""

import difflib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from dflsim.core.noise import Noise
from dflsim.errors import InputError

TOLERANCE = 1e-4
"""Of a tensor's largest magnitude. Waves of other sizes round differently."""
STRAY_SHARE = 0.01
"""Rounding may tip this share of the numbers, such as those between a quantizer's levels."""


def call(family: str, hook: Callable[..., Any], *arguments: Any, also_alone: bool = False) -> Any:
    """With `also_alone`, the wave's last node must get the same results in a wave of its own."""
    if str(hook.__module__).startswith("dflsim."):
        return hook(*arguments)
    if not also_alone:
        return _explained(family, hook, arguments)
    alone = [last_row(each) for each in arguments]
    result = _explained(family, hook, arguments)
    states = [(each, own) for each, own in zip(arguments, alone, strict=True) if isinstance(each, dict)]
    for in_wave, by_itself in [(result, _explained(family, hook, alone)), *states]:
        if not all(map(_agree, _tensors(in_wave), _tensors(by_itself), strict=False)):
            raise InputError(
                f"{family}: {hook.__name__}() gives a node other results alone than among others; each row "
                "is one node's, so reduce with dim=1, and draw random numbers from `noise` only"
            )
    return result


def refuse_misnamed_hooks(kind: type, names: Sequence[str]) -> None:
    """Refuses a function that is named like one of `names`, but overrides nothing.

    It would never be called, and the default hook would silently run in its place.
    """
    ours = [each for each in kind.__mro__ if each.__module__.startswith("dflsim.")]
    inherited = {name for each in ours for name in dir(each)}
    for name in sorted(set(dir(kind)) - inherited):
        if name[0] != "_" and inspect.isfunction(getattr(kind, name, None)) and _resembles(name, names):
            hooks = ", ".join(each for each in names if each in inherited)
            raise ValueError(f"{name}() is not one of the hooks {hooks}; rename it, or start its name with _")


def _resembles(name: str, hooks: Sequence[str]) -> bool:
    return any(sorted(name) == sorted(hook) for hook in hooks) or bool(
        difflib.get_close_matches(name, hooks, 1, 0.85)
    )


def is_due(noise: Noise) -> bool:
    """Whether to check a wave `also_alone`. Steps 1, 2, 4, 8 and so on cost next to nothing."""
    return len(noise.given) > 1 and noise.given[-1].step.bit_count() == 1


def last_row(value: Any) -> Any:
    """A copy of a hook's argument, for the last node of the wave only."""
    if isinstance(value, Tensor):
        return value[-1:].clone()
    return value.last_row() if hasattr(value, "last_row") else value


def _explained(family: str, hook: Callable[..., Any], arguments: Any) -> Any:
    """These are the errors that PyTorch raises for a wrong shape or type."""
    try:
        return hook(*arguments)
    except (RuntimeError, IndexError, TypeError, AttributeError, ValidationError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames[1:] if frame.filename == frames[1].filename]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        cause = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {cause}"
        if isinstance(error, ValidationError) and error.errors()[0]["type"] == "frozen_instance":
            cause = "one object serves every node, so it cannot change; use `state`"
        raise InputError(f"{family}: {hook.__name__}() failed{place}: {cause}") from error


def _tensors(value: Any) -> Iterator[Tensor]:
    values = value.values() if isinstance(value, Mapping) else [value]
    return (each for each in values if isinstance(each, Tensor))


def _agree(in_wave: Tensor, alone: Tensor) -> bool:
    """A result of the wrong shape or type passes, since the caller says better what is wrong with it."""
    if in_wave.ndim < 2 or in_wave[-1:].shape != alone.shape or alone.is_complex() or not alone.numel():
        return True
    size = float(alone.double().abs().nan_to_num(0, 0).max()) if alone.is_floating_point() else 0
    close = torch.isclose(in_wave[-1:].double(), alone.double(), 0, TOLERANCE * size, equal_nan=True)
    return int((~close).sum()) <= STRAY_SHARE * alone.numel()
