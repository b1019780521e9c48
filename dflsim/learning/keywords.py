"""Checking a scenario's keys against the arguments of a user's function or class."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from dflsim.components import unknown_key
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
            raise unknown_key(key, f"{name} has no such argument; {hint}")
    for each in named:
        if each.default is each.empty and each.name in choices and each.name not in keys:
            raise ValueError(f"{name} needs the argument '{each.name}'; give it as a key beside `kind`")
