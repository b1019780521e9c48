"""Captures a wave's whole local training, so that running it again takes one call.

On a card that is a CUDA graph, which turns many launches into one. On a CPU it is a recording for the
interpreter, which holds no GIL. Each capture is compared with the uncaptured call before it is used.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from dflsim.compute.checks import compare_moves
from dflsim.compute.device import Device
from dflsim.compute.tracing.kernels import GLOBAL_STATE
from dflsim.compute.tracing.recording import UntraceableError, record
from dflsim.compute.tracing.rewrites import as_recorded
from dflsim.core.functions import Tensors

MOST_CAPTURED_STEPS = 64
"""A capture grows with the local steps, and many of them already make up for the cost of a task."""

Call = Callable[[Tensors], Tensors]
"""Its tensors have a row for each node. It may change them in place."""

Graph = Callable[[Callable[[], Tensors]], tuple[Callable[[], None], Tensors]]
"""From a call to a function that repeats it, and the tensors in which each repeat leaves its results."""


def _copies(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


class Captures:
    def __init__(self) -> None:
        self._calls: dict[Hashable, Call | None] = {}

    def call(self, key: Hashable, function: Call, given: Tensors) -> Tensors:
        """What `function` gives, until the next call. Functions with equal keys must do the same."""
        key = key, tuple(given), self._capacity(len(next(iter(given.values()))))
        if key not in self._calls:
            with GLOBAL_STATE:
                if key not in self._calls:
                    self._calls[key] = self._checked(function, given)
        return (self._calls[key] or function)(given)

    def _checked(self, function: Call, given: Tensors) -> Call | None:
        """None if the capture fails, so that the run goes on without it."""
        try:
            captured = self._capture(function, _copies(given))
            found = _copies(captured(_copies(given)))
        except (UntraceableError, RuntimeError):
            return None
        expected = function(_copies(given))
        if not all(torch.equal(found[name], expected[name]) for name in expected):
            # A card's sums come in no fixed order, so two uncaptured calls show how much may differ.
            compare_moves(
                "a captured graph", "the uncaptured call", given, found, expected, function(_copies(given))
            )
        return captured

    def _capacity(self, nodes: int) -> int:
        return nodes

    def _capture(self, function: Call, examples: Tensors) -> Call:
        names: list[str] = []

        def on_tuples(*tensors: Tensor) -> list[Tensor]:
            results = function(dict(zip(examples, tensors, strict=True)))
            names.extend(results)
            return list(results.values())

        recorded = as_recorded(record(on_tuples, list(examples.values())))
        return lambda given: dict(zip(names, recorded(*given.values()), strict=True))


class GraphCaptures(Captures):
    """A graph reads and writes fixed memory, so arguments are copied in. Its spare rows train for nothing."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def _capacity(self, nodes: int) -> int:
        """The next of 1, 2, 3, 4, 6, 8, 12, ..., so that a few graphs serve waves of every size."""
        power = 1 << (nodes - 1).bit_length()
        return power * 3 // 4 if nodes <= power * 3 // 4 else power

    def _capture(self, function: Call, examples: Tensors) -> Call:
        capacity = self._capacity(len(next(iter(examples.values()))))
        fixed = {name: each[:1].repeat_interleave(capacity, 0) for name, each in examples.items()}
        replay, results = self._graph(lambda: function(fixed))

        def call(given: Tensors) -> Tensors:
            nodes = len(next(iter(given.values())))
            torch._foreach_copy_([each[:nodes] for each in fixed.values()], list(given.values()))
            replay()
            return {name: each[:nodes] for name, each in results.items()}

        return call


def cuda_graph() -> Graph:
    # Graphs can share memory, because each result is copied out before the next replay.
    pool, side = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def capture(call: Callable[[], Tensors]) -> tuple[Callable[[], None], Tensors]:
        # Libraries set themselves up in the first calls, which must not be captured.
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            call()
            call()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream, which the inner one fails to do when a capture breaks.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"),
        ):
            results = call()
        return graph.replay, results

    return capture


def captures_for(device: Device, steps: int, graphs: bool) -> Captures | None:
    if steps > MOST_CAPTURED_STEPS:
        return None
    if not device.is_card:
        return Captures()
    return GraphCaptures(cuda_graph()) if graphs else None
