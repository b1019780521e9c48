"""An optimizer of a user's class for each node, which steps on that node's row of a wave."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.compute.optimizers import Piece
from dflsim.learning.flat import FlatModule
from dflsim.learning.optimizers import OwnOptimizer
from dflsim.learning.own_code import blaming
from dflsim.learning.training import TrainSettings


class _Held(NamedTuple):
    optimizer: torch.optim.Optimizer
    parameters: list[Tensor]
    first_rates: list[float]
    """Of its groups, which a schedule scales alike."""


class OwnOptimizers:
    """Between steps, an optimizer's parameters are empty, so that it keeps no wave's memory alive."""

    def __init__(self, kind: OwnOptimizer, settings: TrainSettings, flat: FlatModule) -> None:
        self._kind, self._settings, self._flat = kind, settings, flat
        self._held: dict[int, _Held] = {}
        self._saved: dict[int, Tensor] = {}
        self._what = f"train.optimizer: {kind.kind.rpartition(':')[2]} fails"

    def step(self, nodes: Sequence[int], parameters: Tensor, pieces: Sequence[Piece], rates: Tensor) -> None:
        shapes = [each.shape for each in self._flat.parameters.values()]
        for row, (node, rate) in enumerate(zip(nodes, rates[:, 0].tolist(), strict=True)):
            values = [
                parameters[row, span].view(shape)
                for span, shape in zip(self._flat.spans, shapes, strict=True)
            ]
            with blaming(self._what):
                optimizer, own, first_rates = self._held.get(node) or self._start(node, values)
                for parameter, value, span in zip(own, values, self._flat.spans, strict=True):
                    parameter.data, gradient = value, _gradient(pieces, row, span)
                    parameter.grad = None if gradient is None else gradient.view_as(value)
                for group, first in zip(optimizer.param_groups, first_rates, strict=True):
                    group["lr"] = first * rate / (self._settings.lr or 1)
                optimizer.step()
            for parameter, value in zip(own, values, strict=True):
                # This copies nothing, unless the optimizer has replaced a parameter's data.
                value.copy_(parameter.data)
                parameter.grad, parameter.data = None, value.new_empty(0)

    def _start(self, node: int, values: list[Tensor]) -> _Held:
        parameters: list[Tensor] = [torch.nn.Parameter(each) for each in values]
        optimizer = self._kind.build(parameters, self._settings.keys_for_a_class)
        self._held[node] = _Held(optimizer, parameters, [group["lr"] for group in optimizer.param_groups])
        if (saved := self._saved.pop(node, None)) is not None:
            optimizer.load_state_dict(torch.load(io.BytesIO(saved.numpy().tobytes()), weights_only=True))
        return self._held[node]

    def forget(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            del self._held[node]

    def memory(self) -> dict[int, Tensor]:
        """Each node's state_dict as bytes, since it holds more than tensors."""
        states = dict(self._saved)
        for node, held in self._held.items():
            torch.save(held.optimizer.state_dict(), file := io.BytesIO())
            states[node] = torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)
        return states

    def resume(self, memory: dict[int, Tensor]) -> None:
        self._saved = memory


def _gradient(pieces: Sequence[Piece], row: int, span: slice) -> Tensor | None:
    for columns, gradient, _ in pieces:
        if columns.start <= span.start and span.stop <= columns.stop:
            return gradient[row, span.start - columns.start : span.stop - columns.start]
    return None
