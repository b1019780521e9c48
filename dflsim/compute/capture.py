"""Captures a wave's whole local training, so that running it again takes one call.

On a card that is a CUDA graph, which turns many launches into one. On a CPU it is a recording for the
interpreter, which holds no GIL. Each capture is compared with the uncaptured call before it is used.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dflsim.compute.checks import compare_moves
from dflsim.compute.device import Device
from dflsim.compute.tracing.kernels import GLOBAL_STATE, Kernel
from dflsim.compute.tracing.recording import UntraceableError, record
from dflsim.compute.tracing.rewrites import as_recorded
from dflsim.core.functions import Tensors

Call = Callable[[Tensors], Tensors]
"""Its tensors have a row for each node. It may change them in place."""

LEAST_GRAPH_BYTES = 2**27
"""A local step that makes less than this takes about as long as its launches, so spare rows cost little."""

LANES = 8
"""Streams for nodes that train side by side."""


def _copies(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _nodes(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def _row(tensors: Tensors, node: int) -> Tensors:
    return {name: tensor[node : node + 1] for name, tensor in tensors.items()}


class Captures:
    def __init__(self) -> None:
        self._calls: dict[Hashable, Call | None] = {}

    def call(self, key: Hashable, function: Call, given: Tensors) -> Tensors:
        """What `function` gives, until the next call. Functions with equal keys must do the same."""
        key = key, tuple(given), self._capacity(_nodes(given))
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
        except UntraceableError, RuntimeError:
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


class Lane:
    """A CUDA stream, with the memory and the libraries' scratch space of the graphs that it captures."""

    def __init__(self) -> None:
        # Its graphs can share memory, because each result is copied out before the next replay.
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Calls inside it follow all earlier ones, and may overlap with later ones until `join`."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield

    def join(self) -> None:
        torch.cuda.current_stream().wait_stream(self._stream)

    def capture(self, call: Callable[[], Tensors]) -> tuple[Callable[[], None], Tensors]:
        """A function that repeats the call, and the tensors in which each repeat leaves its results."""
        graph = torch.cuda.CUDAGraph()
        with self.branch():
            # Libraries set themselves up in the first call, which must not be captured.
            call()
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                results = call()
            finally:
                graph.capture_end()
        self.join()
        return graph.replay, results


def _graph(lane: Lane, function: Call, examples: Tensors, capacity: int) -> Call:
    """A graph reads and writes fixed memory, so arguments are copied in. Its spare rows train for nothing."""
    fixed = {name: each[:1].repeat_interleave(capacity, 0) for name, each in examples.items()}
    replay, results = lane.capture(lambda: function(fixed))

    def call(given: Tensors) -> Tensors:
        nodes = _nodes(given)
        torch._foreach_copy_([each[:nodes] for each in fixed.values()], list(given.values()))
        replay()
        return {name: each[:nodes] for name, each in results.items()}

    return call


class WaveGraphs(Captures):
    """A graph trains a whole wave."""

    def __init__(self, least_nodes: int, most_nodes: int) -> None:
        super().__init__()
        self._lane, self._least_nodes, self._most_nodes = Lane(), least_nodes, most_nodes

    def _capacity(self, nodes: int) -> int:
        """The next of 1, 2, 3, 4, 6, 8, 12, ..., so that a few graphs serve waves of every size."""
        power = 1 << (nodes - 1).bit_length()
        rung = power * 3 // 4 if nodes <= power * 3 // 4 else power
        return min(max(rung, self._least_nodes), self._most_nodes)

    def _capture(self, function: Call, examples: Tensors) -> Call:
        return _graph(self._lane, function, examples, self._capacity(_nodes(examples)))


class NodeGraphs(Captures):
    """A graph trains one node, and a wave's nodes are dealt out to several lanes."""

    def __init__(self, most_nodes: int) -> None:
        super().__init__()
        self._lanes = [Lane() for _ in range(min(LANES, most_nodes))]

    def _capacity(self, nodes: int) -> int:
        return 1

    def _capture(self, function: Call, examples: Tensors) -> Call:
        graphs = [_graph(lane, function, examples, 1) for lane in self._lanes]
        shapes = graphs[0](_row(examples, 0))

        def call(given: Tensors) -> Tensors:
            nodes = _nodes(given)
            results = {name: each.new_empty(nodes, *each.shape[1:]) for name, each in shapes.items()}
            for first, (lane, graph) in enumerate(zip(self._lanes[:nodes], graphs, strict=False)):
                with lane.branch():
                    for node in range(first, nodes, len(graphs)):
                        found = graph(_row(given, node))
                        torch._foreach_copy_(list(_row(results, node).values()), list(found.values()))
            for lane in self._lanes[:nodes]:
                lane.join()
            return results

        return call


def captures_for(device: Device, kernel: Kernel, most_nodes: int, graphs: bool) -> Captures | None:
    """`most_nodes` is the size of the largest task."""
    if not device.is_card:
        return Captures()
    if not graphs:
        return None
    if kernel.many is None:
        return NodeGraphs(most_nodes)
    return WaveGraphs(LEAST_GRAPH_BYTES // kernel.bytes, most_nodes)
