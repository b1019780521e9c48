"""Runs the path that CUDA takes on a CPU, so that it can be tested and its work counted with no GPU."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch

from dflsim.compute.device import Device
from dflsim.core.functions import Tensors

CARD_BYTES = 80 * 2**30


def repeating(call: Callable[[], Tensors]) -> tuple[Callable[[], None], Tensors]:
    """Like a CUDA graph, it can only repeat a call, on the same tensors and into the same results."""
    results = call()

    def replay() -> None:
        for name, value in call().items():
            results[name].copy_(value)

    return replay, results


@contextmanager
def stand_in_card(card_bytes: int = CARD_BYTES, graph: Callable[..., object] = repeating) -> Iterator[None]:
    """Inside it, a run on the CPU plans, uploads, captures and checks itself as it would on a card."""
    replacements = {
        "dflsim.runner.running.Device": _Card(card_bytes),
        "dflsim.core.devices.is_host": lambda _: False,
        "dflsim.compute.capture.Lane": partial(
            SimpleNamespace, capture=graph, branch=nullcontext, join=nullcontext
        ),
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        yield


class _Card:
    def __init__(self, card_bytes: int) -> None:
        self._device = Device(torch.device("cpu"), card_bytes)

    def named(self, _: str) -> Device:
        return self._device
