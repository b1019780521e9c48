"""A module seen as one flat vector."""

import pickle
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dflsim.core.framing import Layout
from dflsim.core.streams import integer_seed
from dflsim.errors import InputError
from dflsim.learning.data import DataShape
from dflsim.learning.models import Model
from dflsim.learning.modules import seeded


def build_module(model: Model, shape: DataShape, seed: int, key: int = 0) -> nn.Module:
    """The initial model of node `key`.

    Key 0 is the shared one. It is what `torch.manual_seed(seed)` gives, so plain PyTorch can start alike.
    """
    with seeded(integer_seed(seed, "model", key) if key or seed >> 32 else seed, torch.device("cpu")):
        return model.build(shape).float()


def same_values(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, 0, 0, equal_nan=True)


class FlatModule:
    """Trained parameters and the stored float buffers that are not among `constants` travel, in that order.

    Integer buffers, such as BatchNorm's counters, stay with each node. Frozen parameters and all other
    buffers are constants that every node shares.
    """

    def __init__(self, module: nn.Module, constants: frozenset[str] = frozenset()) -> None:
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError("model: lazy layers have no size until they are called; give their input sizes")
        self.module = module
        self.constants = constants
        stored = module.state_dict().keys() - constants
        buffers = {name: buffer for name, buffer in module.named_buffers() if name in stored}
        self.parameters = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self.statistics = {name: each for name, each in buffers.items() if each.is_floating_point()}
        self.counters = {name: each for name, each in buffers.items() if each.dtype == torch.int64}
        self.travelling: dict[str, Tensor] = {**self.parameters, **self.statistics}
        self.names = [*self.travelling, *self.counters]
        places = [name.rpartition(".") for name in self.names]
        self._homes = [(module.get_submodule(path), name) for path, _, name in places]
        self.view_count = 1 + len(self.statistics) + len(self.counters)
        self.parameter_count = sum(each.numel() for each in self.parameters.values())
        if not self.parameter_count:
            raise InputError("model: it has no parameters to train")
        self.dtype = next(iter(self.parameters.values())).dtype
        ends = np.cumsum([0, *(each.numel() for each in self.parameters.values())]).tolist()
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        """Where each parameter lies in the vector."""

    def layout(self, chunk_bytes: int) -> Layout:
        shapes = tuple(tuple(each.shape) for each in self.parameters.values())
        statistics = sum(each.numel() for each in self.statistics.values())
        return Layout(self.parameter_count, statistics, chunk_bytes, shapes)

    def vector(self) -> Tensor:
        return torch.cat([each.detach().reshape(-1) for each in self.travelling.values()])

    def counter_vector(self) -> Tensor:
        return torch.cat([each.reshape(-1) for each in self.counters.values()] or [torch.empty(0).long()])

    def views(self, vectors: Tensor, counters: Tensor) -> list[Tensor]:
        """All parameters as one vector, then each buffer. Leading dimensions, for several nodes, are kept."""
        if not self.statistics:
            return [vectors, *_split(counters, self.counters)]
        parameters, statistics = vectors.tensor_split([self.parameter_count], -1)
        return [parameters, *_split(statistics, self.statistics), *_split(counters, self.counters)]

    def unflattened(self, views: Sequence[Tensor]) -> list[Tensor]:
        """A view for each of `names`."""
        return [*_split(views[0], self.parameters), *views[1:]]

    @contextmanager
    def holding(self, views: Sequence[Tensor]) -> Iterator[None]:
        """Points the module's own tensors at these, which then get any change that it makes to them.

        Its parameters stay the same objects, so their hooks and ties hold.
        """
        own, lent = [*self.travelling.values(), *self.counters.values()], self.unflattened(views)
        kept = [each.data for each in own]
        for tensor, values in zip(own, lent, strict=True):
            tensor.data, tensor.grad = values, None
        try:
            yield
            for (layer, name), values in zip(self._homes, lent, strict=True):
                if (successor := getattr(layer, name)).data_ptr() != values.data_ptr():
                    values.copy_(successor.detach())
        finally:
            for (layer, name), tensor, values in zip(self._homes, own, kept, strict=True):
                tensor.data, tensor.grad = values, None
                if getattr(layer, name) is not tensor:
                    setattr(layer, name, tensor)

    @contextmanager
    def guarding_constants(self) -> Iterator[None]:
        """All nodes share the constants, so a model must not change one after all."""
        before = {name: self.module.get_buffer(name).clone() for name in self.constants}
        yield
        for name, value in before.items():
            if not same_values(self.module.get_buffer(name), value):
                raise InputError(
                    f"model: the buffer {name} changes only now and then, so it was taken for a constant; "
                    f"to make it travel, write to it at each call: `{name.rpartition('.')[2]}.add_(0)`"
                )

    def hidden_state(self) -> list[Any]:
        """Changes with anything that the module keeps outside `names`, as far as that can be seen."""
        known = set(map(id, [*self.travelling.values(), *self.counters.values()]))
        return [
            (name, _signature(value))
            for layer in self.module.modules()
            for name, value in [*vars(layer).items(), *layer._buffers.items(), *layer._parameters.items()]
            if name != "training" and id(value) not in known
        ]


def _signature(value: Any) -> Any:
    if isinstance(value, Tensor):
        return id(value), value._version, value.data_ptr()
    if isinstance(value, np.ndarray | np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, Collection) and not isinstance(value, str):
        members = value.values() if isinstance(value, dict) else value
        return [each if isinstance(each, int | float) else None for each in members]
    return value if isinstance(value, int | float | str) else None


def _split(vectors: Tensor, like: Mapping[str, Tensor]) -> list[Tensor]:
    if not like:
        return []
    pieces = vectors.split_with_sizes([each.numel() for each in like.values()], -1)
    return [
        piece.view(vectors.shape[:-1] + each.shape) for piece, each in zip(pieces, like.values(), strict=True)
    ]
