"""Rewrites of max pooling, which on a CPU costs a small network a quarter as much as its convolutions."""

import operator
from functools import partial, reduce
from typing import Any

import torch
from torch import fx

from dflsim.compute.tracing.recording import aten

POOL, UNPOOL = aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default
RELUS = (aten.relu.default, aten.relu_.default)


def rewrite_pooling(graph: fx.Graph) -> None:
    """Every value stays exactly as it was."""
    for pool in [node for node in graph.nodes if node.target is POOL]:
        results = {user.args[1]: user for user in pool.users if user.target is operator.getitem}
        if 0 not in results or len(pool.args[0].meta["example"].shape) != 4:
            continue
        unpools: list[Any] = [user for user in getattr(results.get(1), "users", ()) if user.target is UNPOOL]
        _pool_before_relu(pool, results[0], unpools)
        for unpool in unpools:
            # With its gradient in another layout, the backward pass converts everything else instead.
            with graph.inserting_before(unpool):
                layout: Any = {"memory_format": torch.channels_last}
                unpool.update_arg(0, graph.call_function(aten.contiguous.default, unpool.args[:1], layout))
        if 1 not in results:
            _pool_without_indices(pool, results[0])


def _pool_before_relu(pool: Any, pooled: Any, unpools: list[Any]) -> None:
    """The two commute, and after pooling the ReLU and its gradient have a fraction of the work."""
    graph, relu = pool.graph, pool.args[0]
    masks = [user for unpool in unpools for user in unpool.users]
    if not (
        relu.target in RELUS
        and relu.args[0].target is aten.convolution.default
        and len(relu.args[0].users) == 1
        and len(masks) == len(unpools)
        and all(mask.target is aten.threshold_backward.default and mask.args[1] is relu for mask in masks)
        and set(relu.users) == {pool, *unpools, *masks}
        and not any(getattr(user.target, "_schema", POOL._schema).is_mutable for user in pooled.users)
    ):
        return
    with graph.inserting_after(pooled):
        rectified = graph.call_function(aten.relu.default, (pooled,))
    rectified.meta = pooled.meta
    pooled.replace_all_uses_with(rectified, lambda user: user is not rectified)
    for unpool, mask in zip(unpools, masks, strict=True):
        mask.replace_all_uses_with(unpool)
        mask.args = unpool.args[0], rectified, 0
        unpool.prepend(mask)
        unpool.update_arg(0, mask)
    relu.replace_all_uses_with(relu.args[0])
    graph.erase_node(relu)


def _pool_without_indices(pool: Any, pooled: Any) -> None:
    """The maximum of strided slices is four times faster, where windows neither overlap nor stick out."""
    graph, (values, window, *options) = pool.graph, pool.args
    sizes = values.meta["example"].shape[2:]
    if pool.kwargs or options not in ([], [window]) or len(window) != 2 or min(window) < 2:
        return
    with graph.inserting_before(pool):
        for dimension, (step, size) in enumerate(zip(window, sizes, strict=True), 2):
            slices = [
                graph.call_function(aten.slice.Tensor, (values, dimension, first, size - size % step, step))
                for first in range(step)
            ]
            values = reduce(partial(_maximum, graph), slices)
    values.meta = pooled.meta
    pooled.replace_all_uses_with(values)
    graph.erase_node(pooled)
    graph.erase_node(pool)


def _maximum(graph: fx.Graph, first: fx.Node, second: fx.Node) -> fx.Node:
    return graph.call_function(aten.maximum.default, (first, second))
