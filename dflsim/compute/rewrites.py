"""Changes to a recorded function that keep its result and make it faster, whatever the model."""

import math
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from dflsim.compute.recording import Recording, aten

LEAST_ONEDNN_PRODUCTS = 2**21
"""Multiplications in a matrix product from which oneDNN's set-up time pays off."""

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


class ChannelsLast(TorchFunctionMode):
    """Runs convolutions, and so all that follows them, with channels last. Pooling gains tenfold on a CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and args and args[0].dim() == 4:
            args = (args[0].to(memory_format=torch.channels_last), *args[1:])
        elif func is Tensor.view and len(args) > 1 and not isinstance(args[1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


def for_one_node(recording: Recording, device: torch.device) -> Callable[..., Any]:
    """Large matrix products go to oneDNN, which uses a CPU's widest instructions where MKL may not."""
    graph = _copy(recording.graph)
    for node in list(graph.nodes) if HAS_ONEDNN and device.type == "cpu" else ():
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, left, right = node.args
        (rows, inner), dtype = left.meta["example"]
        columns = right.meta["example"][0][1]
        plain_bias = all(each.meta["example"][0] == (columns,) for each in bias)
        if (
            dtype == torch.float32
            and plain_bias
            and math.prod((rows, inner, columns)) >= LEAST_ONEDNN_PRODUCTS
        ):
            with graph.inserting_before(node):
                transposed = right.target is aten.t.default
                weight = right.args[0] if transposed else graph.call_function(aten.t.default, (right,))
            node.target = _onednn_linear
            node.args = (left, weight, *bias)
            if transposed and not right.users:
                graph.erase_node(right)
    return _compile(graph, recording)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # It reads a weight with gaps through a path that is a thousand times slower, and a bias as if dense.
    if not weight.is_contiguous() and weight.stride() != (1, weight.shape[0]):
        weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def for_many_nodes(recording: Recording, shared: range) -> Callable[..., Any]:
    """The function over a leading dimension of nodes, which all but the `shared` inputs have."""
    graph = _copy(recording.graph)
    for node in graph.nodes:
        # Under vmap, strides are no longer the recorded ones.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    inputs = sum(node.op == "placeholder" for node in graph.nodes)
    dimensions = tuple(None if position in shared else 0 for position in range(inputs))
    return torch.vmap(_compile(graph, recording), dimensions)


def _copy(graph: fx.Graph) -> fx.Graph:
    copied = fx.Graph()
    copied.output(copied.graph_copy(graph, {}))
    return copied


def _compile(graph: fx.Graph, recording: Recording) -> Callable[..., Any]:
    return fx.GraphModule(recording.constants, graph).forward
