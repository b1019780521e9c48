"""Changes to a recorded function that keep its result and make it faster, whatever the model."""

import math
import operator
import platform
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from dflsim.compute.tracing.interpreter import interpreted
from dflsim.compute.tracing.losses import rewrite_losses
from dflsim.compute.tracing.pooling import rewrite_pooling
from dflsim.compute.tracing.recording import Recording, aten
from dflsim.core import devices

LEAST_ONEDNN_PRODUCTS = 2**21
"""Multiplications in a matrix product from which oneDNN's set-up time pays off."""

VECTOR_WIDTH = 16

NO_ACTIVATION: Any = ("none", [], "")

HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


VIEWS = (aten.view.default, aten._unsafe_view.default)
NEED_PLAIN_LAYOUT = (aten.native_group_norm.default, aten.native_group_norm_backward.default)


def as_recorded(recording: Recording) -> Callable[..., Any]:
    fast = interpreted(recording.graph, recording.constants) if devices.is_host(recording.device) else None
    function = fast or _compile(_copy(recording.graph), recording)
    # oneDNN's LSTM keeps what its backward pass needs only while gradients are enabled.
    recurrent = any(node.target is aten.mkldnn_rnn_layer_backward.default for node in recording.graph.nodes)
    return torch.enable_grad()(function) if recurrent else function


def for_one_node(recording: Recording) -> Callable[..., Any]:
    """Its inputs must be contiguous."""
    if not devices.is_host(recording.device):
        return as_recorded(recording)
    graph = _copy(recording.graph)
    if _layout_is_free(graph) and any(node.target is aten.convolution.default for node in graph.nodes):
        rewrite_pooling(graph)
        _put_channels_last(graph)
    for node, sizes in _products(graph) if HAS_ONEDNN else ():
        # oneDNN uses a CPU's widest instructions where MKL may not. But it reads a weight with gaps
        # through a path that is a thousand times slower, and any bias as if it were dense.
        dense = all(each.meta["example"].dense for each in node.args)
        if dense and math.prod(sizes) >= LEAST_ONEDNN_PRODUCTS:
            _replace_product(node, torch.ops.mkldnn._linear_pointwise.default, *NO_ACTIVATION)
    return as_recorded(replace(recording, graph=graph))


def _layout_is_free(graph: fx.Graph) -> bool:
    """Whether images may change their strides, which turns some views of them into copies."""
    return not any(
        "as_strided" in node.name
        or (node.meta.get("aliased") and node.target in VIEWS and _is_of_images(node))
        for node in graph.nodes
    )


def _is_of_images(node: Any) -> bool:
    """Whether the node's value has four dimensions, or is a view of one that has."""
    if len(getattr(node.meta.get("example"), "shape", ())) == 4:
        return True
    is_view = (
        node.target is operator.getitem or getattr(node.target, "is_view", False) or node.target in VIEWS
    )
    return is_view and _is_of_images(node.args[0])


def _loosen_views(graph: fx.Graph) -> None:
    """Lets a view be a copy where the strides are no longer the recorded ones, unless that would show."""
    for node in graph.nodes:
        if node.target in VIEWS and not node.meta.get("aliased"):
            node.target = aten.reshape.default


def _put_channels_last(graph: fx.Graph) -> None:
    """Convolutions and all that follows them then run with channels last. Pooling gains tenfold."""
    _loosen_views(graph)
    for node in list(graph.nodes):
        images = [
            at
            for at, each in enumerate(node.args)
            if isinstance(each, fx.Node) and len(getattr(each.meta.get("example"), "shape", ())) == 4
        ]
        with graph.inserting_before(node):
            if node.target is aten.convolution.default and images:
                source = node.args[0]
                converted = graph.call_function(
                    aten.to.dtype, (source, source.meta["example"].dtype, False, False, torch.channels_last)
                )
                converted.meta = source.meta
                for user in list(source.users):
                    # The backward pass reads the same images.
                    if user is node or (
                        user.target is aten.convolution_backward.default and user.args[2] is node.args[1]
                    ):
                        user.replace_input_with(source, converted)
            elif node.target in NEED_PLAIN_LAYOUT:
                for at in images:
                    node.update_arg(at, graph.call_function(aten.contiguous.default, (node.args[at],)))


def for_many_nodes(recording: Recording, shared: range, buffers: range) -> Callable[..., Any]:
    """The function over a leading dimension of nodes, which all but the `shared` inputs have."""
    graph = _copy(recording.graph)
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    by_node = {node for position, node in enumerate(inputs) if position not in shared}
    for node in graph.nodes:
        if by_node.intersection(node.all_input_nodes):
            by_node.add(node)
    _loosen_views(graph)
    rewrite_losses(graph)
    for node, (rows, _, columns) in _products(graph) if devices.is_host(recording.device) else ():
        left, right = node.args[-2:]
        if HAS_ONEDNN and shared and left not in by_node and right in by_node:
            _replace_product(node, _linear_on_shared_rows)
        elif columns < min(rows, VECTOR_WIDTH):
            _replace_product(node, _transposed_linear)
    dimensions = tuple(None if position in shared else 0 for position in range(len(inputs)))
    batched = torch.vmap(_compile(graph, recording), dimensions)

    def call(*arguments: Tensor) -> Any:
        # Under vmap, BatchNorm silently drops its updates to statistics that are not contiguous.
        dense = [
            each.contiguous() if position in buffers else each for position, each in enumerate(arguments)
        ]
        result = batched(*dense)
        for position in buffers:
            arguments[position].copy_(dense[position])
        return result

    return call


def _products(graph: fx.Graph) -> list[tuple[Any, tuple[int, int, int]]]:
    """The plain float32 matrix products, with their rows, inner length and columns."""
    found = []
    for node in graph.nodes:
        if node.target in (aten.mm.default, aten.addmm.default) and not node.kwargs:
            *bias, (left, dtype, _), (right, _, _) = (argument.meta["example"] for argument in node.args)
            if dtype == torch.float32 and all(each.shape == right[1:] for each in bias):
                found.append((node, (*left, right[1])))
    return found


def _replace_product(node: Any, linear: Callable[..., Tensor], *options: Any) -> None:
    """`linear` takes its first arguments as F.linear does."""
    *bias, left, right = node.args
    transposed = right.target is aten.t.default
    with node.graph.inserting_before(node):
        weight = right.args[0] if transposed else node.graph.call_function(aten.t.default, (right,))
    node.target, node.args = linear, (left, weight, *(bias or [None]), *options)
    if not right.users:
        node.graph.erase_node(right)


def _transposed_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For results too narrow to fill a vector register."""
    product = weight.mm(inputs.t()).t()
    return product if bias is None else product + bias


class _SideBySide(torch.autograd.Function):
    """Many nodes' layers on the same rows are one wide layer."""

    @staticmethod
    def setup_context(*_: Any) -> None:
        """No gradient is taken."""

    @staticmethod
    def vmap(_: Any, dimensions: tuple[None, int], inputs: Tensor, weights: Tensor) -> tuple[Tensor, int]:
        weights = weights.movedim(dimensions[1], 0)
        wide = torch.ops.mkldnn._linear_pointwise(
            inputs, weights.flatten(0, 1).contiguous(), None, *NO_ACTIVATION
        )
        return wide.unflatten(1, weights.shape[:2]), 1


def _linear_on_shared_rows(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _SideBySide.apply(inputs, weight)
    return product if bias is None else product + bias


def _copy(graph: fx.Graph) -> fx.Graph:
    copied = fx.Graph()
    copied.output(copied.graph_copy(graph, {}))
    return copied


def _compile(graph: fx.Graph, recording: Recording) -> Callable[..., Any]:
    return fx.GraphModule(recording.constants, graph).forward
