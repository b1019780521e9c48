"""Replays kernels as CUDA graphs, which turns their many launches into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Capture = Callable[[Callable[[], Tensor]], tuple[Callable[[], None], Tensor]]
"""From a call to a function that repeats it, and the tensor in which each repeat leaves its result."""


def cuda_capture() -> Capture:
    # Graphs can share memory, because each result is copied out before the next replay.
    pool, side = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def capture(call: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        # Libraries set themselves up in the first calls, which must not be captured.
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            call()
            call()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            result = call()
        return graph.replay, result

    return capture


def padded_count(nodes: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, ..., so that a few graphs serve waves of every size."""
    power = 1 << (nodes - 1).bit_length()
    return power * 3 // 4 if nodes <= power * 3 // 4 else power


@dataclass(frozen=True)
class _Graph:
    inputs: list[Tensor]
    replay: Callable[[], None]
    result: Tensor


class Replayer:
    """A graph reads and writes fixed memory, so arguments are copied in, and changed ones back out."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._graphs: dict[tuple[Any, int], _Graph] = {}

    def call(
        self, function: Callable[..., Any], arguments: Sequence[Tensor], nodes: int, changing: range
    ) -> Tensor:
        """With more than one node, every argument has a leading dimension of nodes."""
        key = function, padded_count(nodes)
        if key not in self._graphs:
            inputs = [
                each.clone() if nodes == 1 else each[:1].repeat_interleave(key[1], 0) for each in arguments
            ]
            self._graphs[key] = _Graph(inputs, *self._capture(lambda: function(*inputs)[0]))
        graph = self._graphs[key]
        used = graph.inputs if nodes == 1 else [each[:nodes] for each in graph.inputs]
        torch._foreach_copy_(used, list(arguments))
        graph.replay()
        for position in changing:
            arguments[position].copy_(used[position])
        return (graph.result if nodes == 1 else graph.result[:nodes]).clone()


def replayer_for(device: torch.device, wanted: bool) -> Replayer | None:
    return Replayer(cuda_capture()) if wanted and device.type == "cuda" else None
