"""A model's gradient and its outputs, as functions of plain tensors that any thread may call."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.tracing import rewrites
from dflsim.compute.tracing.direct import Purpose, Result, run_module
from dflsim.compute.tracing.recording import (
    Draw,
    HiddenStateError,
    Recording,
    UntraceableError,
    aten,
    example_noise,
    record,
)
from dflsim.errors import InputError
from dflsim.learning.data import NO_NODE, DataShape
from dflsim.learning.flat import FlatModule
from dflsim.learning.modules import seeded
from dflsim.learning.objectives import Loss
from dflsim.learning.own_code import explained

GLOBAL_STATE = threading.RLock()
"""Held while a module runs as it is, since that changes the module and the global generators."""

TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}
FLIPPED_RELUS = 0.1
"""In float32, rounding flips a few of a deep network's ReLUs, which moves its gradient by less than this."""
FLOAT64_ROWS = 4

FUSED_CELLS = (
    aten.mkldnn_rnn_layer.default,
    aten._thnn_fused_lstm_cell.default,
    aten._thnn_fused_gru_cell.default,
)
"""Under vmap these would run in a loop over the nodes."""

Form = Callable[[Recording], Callable[..., Any]]
"""A way to turn a recording into a function."""


def agree(found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> bool:
    """Whether two routes to one result differ by rounding only, in every number."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    pairs = [(one, other) for one, other in zip(found, expected, strict=True) if other.numel()]
    sizes = [float(other.abs().nan_to_num(0, 0).max()) for _, other in pairs]
    # A gradient that is zero in theory, such as a bias's ahead of BatchNorm, is all rounding.
    floor = max(sizes, default=0) / 100
    return all(
        torch.allclose(one, other, rtol=0, atol=tolerance * max(size, floor), equal_nan=True)
        for (one, other), size in zip(pairs, sizes, strict=True)
    )


@dataclass(frozen=True)
class Trial:
    """One call's result, and the model's tensors as it left them."""

    result: Sequence[Tensor]
    model: Sequence[Tensor]

    @classmethod
    def of(cls, purpose: Purpose, result: Sequence[Tensor], model: Sequence[Tensor]) -> Trial:
        """The loss is compared on its own, since its size would widen the gradient's tolerance."""
        return cls(result, model) if purpose == "outputs" else cls(result[:-1], [*model, result[-1]])

    def matches(self, expected: Trial) -> bool:
        tolerance = TOLERANCES[expected.model[0].dtype]
        return agree(self.result, expected.result, tolerance) and self._left_alike(expected, tolerance)

    def is_near(self, expected: Trial) -> bool:
        found, wanted = (torch.cat([each.flatten() for each in trial.result]) for trial in (self, expected))
        close = found.shape == wanted.shape and (found - wanted).norm() <= FLIPPED_RELUS * wanted.norm()
        return bool(close) and self._left_alike(expected, 1e-3)

    def _left_alike(self, expected: Trial, tolerance: float) -> bool:
        return all(
            agree([one], [other], tolerance) for one, other in zip(self.model, expected.model, strict=True)
        )


@dataclass
class Kernel:
    """For one purpose and batch size. It takes the model's views, the batch, then a value for each draw."""

    one: Callable[..., Any] | None = None
    """None if the model cannot be traced."""
    many: Callable[..., Any] | None = None
    """The same with a leading dimension of nodes, where that is wanted and possible."""
    used: tuple[int, ...] = ()
    draws: Sequence[Draw] = ()
    bytes: int = 0
    """What one node's call reads and makes, apart from what all nodes share."""
    convolves: bool = False
    alters_inputs: bool = True
    obstacle: str = ""


class Kernels:
    """Traces the model once for each purpose and batch size, and checks each form against the module."""

    def __init__(
        self,
        build: Callable[[], FlatModule],
        shape: DataShape,
        loss: Loss,
        examples: Callable[[int, int], list[Tensor]],
        batches: Callable[[Kernel], bool],
    ) -> None:
        """`examples(size, variant)` is some batch: inputs, targets and the weight of each row's loss."""
        self.flat = flat = build()
        self._build, self._shape, self._examples = build, shape, examples
        self.loss = loss
        self.batches = batches
        """Whether a kernel is wanted for many nodes."""
        for name, buffer in flat.statistics.items():
            if not buffer.isfinite().all():
                raise InputError(
                    f"model: training changes the buffer {name}, which is not finite and so has no average"
                )
        self.has_hidden_state = False
        """Whether calls change more than the model's stored tensors. Each node then gets its own module."""
        self._own_modules: dict[int, FlatModule] = defaultdict(build)
        self._vector, self._counters = flat.vector(), flat.counter_vector()
        self._device = self._vector.device
        self._kernels: dict[tuple[Purpose, int], Kernel] = {}
        self._holds_in_float64 = cache(self._check_in_float64)

    def get(self, purpose: Purpose, size: int) -> Kernel:
        if (purpose, size) not in self._kernels:
            with GLOBAL_STATE, seeded(0, self._device):
                if (purpose, size) not in self._kernels:
                    self._kernels[purpose, size] = self._trace(purpose, size)
        return self._kernels[purpose, size]

    def eager(self, purpose: Purpose, node: int, seed: int, *tensors: Tensor) -> Result:
        """Runs the module itself, one call at a time."""
        with GLOBAL_STATE, seeded(seed, self._device):
            flat = self._own_modules[node] if self.has_hidden_state else self.flat
            with flat.guarding_constants():
                return run_module(flat, self._shape, self.loss, purpose, tensors, explain=True)

    def evaluate(self, purpose: Purpose, node: int, views: list[Tensor], *batch: Tensor) -> Result:
        """One node's result in evaluation mode, with the same noise at every call if it has any."""
        kernel = self.get(purpose, len(batch[0]))
        if kernel.one is None:
            return self.eager(purpose, node, 0, *views, *batch)
        return Result(kernel.one(*views, *batch, *example_noise(kernel.draws, self._device)), kernel.used)

    def pads_exactly(self, purpose: Purpose, size: int, rows: int) -> bool:
        """Whether a batch of `rows`, padded to `size` with rows of weight 0, trains as the module would."""
        kernel, own = self.get(purpose, size), self.flat.view_count
        if kernel.one is None:
            return False

        def trials(flat: FlatModule, size: int, rows: int) -> tuple[Trial, Trial]:
            padded, short = (self._example(flat, purpose, size, 1) for _ in range(2))
            for arguments in (padded, short):
                arguments[-1].fill_(1 / rows)[rows:] = 0
            return self._reference(flat, purpose, padded)[0], self._reference(
                flat, "train", [*short[:own], *(each[:rows] for each in short[own:])]
            )[0]

        with GLOBAL_STATE, seeded(0, self._device):
            try:
                found, expected = trials(self.flat, size, rows)
                if found.matches(expected) or not found.is_near(expected):
                    return found.matches(expected)
                found, expected = trials(
                    self._in_float64, min(size, FLOAT64_ROWS), min(rows, FLOAT64_ROWS - 1)
                )
                return found.matches(expected)
            except UntraceableError, RuntimeError:
                return False

    @cached_property
    def width(self) -> int:
        """Of the model's outputs, which may have more classes than the data."""
        return self.try_on(self._examples(2, 0)[0]).shape[-1]

    def try_on(self, inputs: Tensor) -> Tensor:
        """The initial model's outputs. If it fails on these rows, one line says why."""
        views = self.flat.views(self._vector.clone(), self._counters.clone())
        return self.eager("outputs", NO_NODE, 0, *views, inputs).tensors[0]

    @cached_property
    def _in_float64(self) -> FlatModule:
        flat = self._build()
        return FlatModule(flat.module.double(), frozenset(flat.constants))

    def _example_vector(self, variant: int) -> Tensor:
        vector = self._vector.clone()
        if variant:
            # Layers that start at zero would otherwise hide what lies behind them.
            count = self.flat.parameter_count
            nudge = np.random.default_rng(variant).random(count, np.float32)
            vector[:count] += (torch.from_numpy(nudge).to(self._device) - 0.5) / 100
        return vector

    def _example(self, flat: FlatModule, purpose: Purpose, size: int, variant: int) -> list[Tensor]:
        """Fresh arguments for a kernel, without its noise."""
        batch = self._examples(size, variant)[: 1 if purpose == "outputs" else 3]
        vector, *batch = (
            each.to(flat.dtype) if each.is_floating_point() else each
            for each in (self._example_vector(variant), *batch)
        )
        return flat.views(vector, self._counters.clone()) + batch

    def _reference(
        self, flat: FlatModule, purpose: Purpose, arguments: list[Tensor], for_replay: bool = False
    ) -> tuple[Trial, Recording, tuple[int, ...]]:
        """Runs the untouched module. Recording changes nothing but where its noise comes from."""
        results = []

        def function(*tensors: Tensor) -> Sequence[Tensor]:
            results.append(run_module(flat, self._shape, self.loss, purpose, tensors))
            return results[0].tensors

        # Libraries such as transformers ask this before they take a shortcut that one batch's values allow.
        with patch("torch.jit.is_tracing", lambda: True) if for_replay else nullcontext():
            recording = record(function, arguments, for_replay)
        return Trial.of(purpose, recording.outputs, arguments[: flat.view_count]), recording, results[0].used

    def _try(
        self, form: Form, recording: Recording, flat: FlatModule, purpose: Purpose, size: int
    ) -> tuple[Callable[..., Any], Trial]:
        """Makes a form, and calls it on variant 1. A form for many nodes gets that as the second of two."""
        function, own = form(recording), flat.view_count
        arguments, noise = self._example(flat, purpose, size, 1), example_noise(recording.draws, self._device)
        if form not in self._wave_forms.values():
            return function, Trial.of(purpose, function(*arguments, *noise), arguments[:own])
        # As in a run, the views of several nodes have gaps between them.
        vectors = torch.stack([self._example_vector(variant) for variant in (0, 1)]).to(flat.dtype)
        views = flat.views(vectors, self._counters.repeat(2, 1))
        other = self._example(flat, purpose, size, 0)
        batch = [torch.stack(pair) for pair in zip(other[own:], arguments[own:], strict=True)]
        result = function(
            *views,
            *(arguments[own:] if purpose == "outputs" else batch),
            *(torch.stack([each] * 2) for each in noise),
        )
        return function, Trial.of(purpose, [each[1] for each in result], [each[1] for each in views])

    @cached_property
    def _wave_forms(self) -> dict[bool, Form]:
        """By whether all nodes get the same rows, as they do when they are scored."""
        own = self.flat.view_count
        return {
            same_rows: partial(
                rewrites.for_many_nodes, shared=range(own, own + same_rows), buffers=range(1, own)
            )
            for same_rows in (False, True)
        }

    def _verified(
        self, form: Form, recording: Recording, expected: Trial, purpose: Purpose, size: int
    ) -> Callable[..., Any] | None:
        """The form's function, if it gives what the module gives."""
        try:
            function, found = self._try(form, recording, self.flat, purpose, size)
            if found.matches(expected):
                return function
            # In float64 no ReLU flips, so that a form which is right agrees closely however deep the network.
            if found.is_near(expected) and self._holds_in_float64(form, purpose, min(size, FLOAT64_ROWS)):
                return function
        except UntraceableError, RuntimeError:
            pass
        return None

    def _check_in_float64(self, form: Form, purpose: Purpose, size: int) -> bool:
        flat = self._in_float64
        recording = self._reference(flat, purpose, self._example(flat, purpose, size, 0), for_replay=True)[1]
        expected = self._reference(flat, purpose, self._example(flat, purpose, size, 1))[0]
        return self._try(form, recording, flat, purpose, size)[1].matches(expected)

    def _trace(self, purpose: Purpose, size: int) -> Kernel:
        flat, hidden = self.flat, self.flat.hidden_state()
        try:
            example = self._example(flat, purpose, size, 0)
            _, recording, used = self._reference(flat, purpose, example, for_replay=True)
            expected, _, used_again = self._reference(flat, purpose, self._example(flat, purpose, size, 1))
            if self.has_hidden_state or flat.hidden_state() != hidden:
                raise UntraceableError("it keeps state outside its parameters and stored buffers")
            verified = partial(
                self._verified, recording=recording, expected=expected, purpose=purpose, size=size
            )
            one = verified(rewrites.for_one_node) or verified(rewrites.as_recorded)
            if one is None or used != used_again:
                raise UntraceableError("a trace of it gives other results than it does")
        except InputError, MemoryError, torch.OutOfMemoryError:
            raise
        except Exception as obstacle:
            with flat.guarding_constants():
                example = self._example(flat, purpose, size, 0)
                run_module(flat, self._shape, self.loss, purpose, example, explain=True)
            self.has_hidden_state |= flat.hidden_state() != hidden or isinstance(obstacle, HiddenStateError)
            return Kernel(obstacle=explained(obstacle))
        kernel = Kernel(one, None, used, recording.draws, recording.bytes)
        kernel.convolves = any(node.target is aten.convolution.default for node in recording.graph.nodes)
        kernel.alters_inputs = flat.view_count in recording.changed_inputs
        if self.batches(kernel) and not any(node.target in FUSED_CELLS for node in recording.graph.nodes):
            kernel.many = verified(self._wave_forms[purpose == "outputs"])
        return kernel
