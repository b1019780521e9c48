"""Runs short functions of tensors in the C++ interpreter behind TorchScript.

From Python, every tensor call gives up the GIL and takes it back, and threads lose a third of their time
to waking each other. The interpreter makes the same calls, with the same results, and gives it up once.
TorchScript is deprecated, so nothing depends on it: where it fails, the function runs in Python.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

UNAVAILABLE = (AttributeError, OSError, RuntimeError, TypeError)


def unoptimized(compiled: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        # The optimizer would change the arithmetic after a few calls. The setting is the thread's own.
        with torch.jit.optimized_execution(False):
            return compiled(*arguments)

    return call


def scripted(*helpers: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorates a function that calls nothing but `torch` and these helpers."""

    def decorate(function: Function) -> Function:
        try:
            texts = [*map(inspect.getsource, helpers), inspect.getsource(function)]
            sources = [text.partition("def ")[2] for text in texts]
            unit = torch.jit.CompilationUnit("".join(f"def {source}" for source in sources))
            return cast(Function, unoptimized(getattr(unit, function.__name__)))
        except UNAVAILABLE:
            return function

    return decorate
