"""A model's gradient and its outputs, as functions of plain tensors that any thread may call."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from dflsim.compute.tracing import rewrites
from dflsim.compute.tracing.recording import Noise, Recording, UntraceableError, aten, example_noise, record
from dflsim.errors import InputError
from dflsim.learning.data import DataShape
from dflsim.learning.flat import FlatModule, seeded

Purpose = Literal["train", "gradient", "outputs"]
"""The gradient in training mode, the gradient in evaluation mode, or the outputs in evaluation mode."""

_GLOBAL_STATE = threading.RLock()
"""Held while a module runs as it is, since that changes the module and the global generators."""


def row_losses(outputs: Tensor, targets: Tensor) -> Tensor:
    """Classes come ahead of rows in `outputs`, which makes reductions over a few of them ten times faster."""
    if targets.is_floating_point():
        return (outputs - targets.mT).square().sum(-2) / 2
    # Cross-entropy. Under vmap, F.cross_entropy runs in Python and imports sympy.
    return -outputs.log_softmax(-2).gather(-2, targets.unsqueeze(-2)).squeeze(-2)


def agree(first: Sequence[Tensor], second: Sequence[Tensor], tolerance: float = 1e-3) -> bool:
    """Whether two routes to one result differ by rounding only."""
    pairs = [(one.double(), other.double()) for one, other in zip(first, second, strict=True)]
    return all(bool((one - other).norm() <= tolerance * other.norm() + 1e-12) for one, other in pairs)


def _agree_but_for_kinks(purpose: Purpose, first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Rounding flips a few of a deep network's ReLUs and maxima, which moves its gradient by up to 2%."""
    return agree(first[1:], second[1:]) and agree(
        first[:1], second[:1], 1e-3 if purpose == "outputs" else 0.1
    )


@dataclass
class Kernel:
    """For one purpose and batch size. It takes the model's views, the batch, then a draw of each noise."""

    one: Callable[..., Any] | None = None
    """None if the model cannot be traced."""
    many: Callable[..., Any] | None = None
    """The same with a leading dimension of nodes, where that is wanted and possible."""
    noise: Sequence[Noise] = ()
    bytes: int = 0
    convolves: bool = False
    alters_inputs: bool = True
    obstacle: str = ""
    by_count: dict[int, Callable[..., Any]] = field(default_factory=dict)
    """Faster forms of `many`, each for one number of nodes."""


class Kernels:
    """Traces the model once for each purpose and batch size, and checks each trace against the model."""

    def __init__(
        self,
        build: Callable[[], FlatModule],
        shape: DataShape,
        examples: Callable[[int, int], list[Tensor]],
        channels_last: bool,
    ) -> None:
        """`examples(size, variant)` is some batch: inputs, targets and the weight of each row's loss."""
        self.flat = flat = build()
        self._shape, self._examples = shape, examples
        self._layout = rewrites.ChannelsLast if channels_last else nullcontext
        for name, buffer in flat.statistics.items():
            if not buffer.isfinite().all():
                raise InputError(
                    f"model: buffer {name} is not finite, so it cannot be averaged; "
                    "register a constant with persistent=False"
                )
        self.has_hidden_state = False
        """Whether calls change more than the model's stored tensors. Each node then gets its own module."""
        self._own_modules: dict[int, FlatModule] = defaultdict(build)
        self._vector, self._counters = flat.vector(), flat.counter_vector()
        self._device = self._vector.device
        self._kernels: dict[tuple[Purpose, int], Kernel] = {}
        self.batches: Callable[[Kernel], bool] = lambda _: False
        """Whether a kernel is wanted for many nodes."""

    def get(self, purpose: Purpose, size: int) -> Kernel:
        if (purpose, size) not in self._kernels:
            with _GLOBAL_STATE, seeded(0, self._device):
                if (purpose, size) not in self._kernels:
                    self._kernels[purpose, size] = self._trace(purpose, size)
        return self._kernels[purpose, size]

    def eager(self, purpose: Purpose, node: int, seed: int, *tensors: Tensor) -> tuple[Tensor]:
        """Runs the module itself, one call at a time."""
        with _GLOBAL_STATE, seeded(seed, self._device):
            return self._run(
                self._own_modules[node] if self.has_hidden_state else self.flat, purpose, *tensors
            )

    def evaluate(self, purpose: Purpose, node: int, views: list[Tensor], *batch: Tensor) -> Tensor:
        """One node's result in evaluation mode, with the same noise at every call if it has any."""
        kernel = self.get(purpose, len(batch[0]))
        if kernel.one is None:
            return self.eager(purpose, node, 0, *views, *batch)[0]
        return kernel.one(*views, *batch, *self._noise(kernel))[0]

    def _run(self, flat: FlatModule, purpose: Purpose, *tensors: Tensor) -> tuple[Tensor]:
        own, (inputs, *loss_arguments) = (
            flat.unflattened(tensors[: flat.view_count]),
            tensors[flat.view_count :],
        )
        flat.module.train(purpose == "train")
        if len(inputs) == 1:
            # One row has no variance, so BatchNorm uses its running statistics.
            for layer in flat.module.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()
        if purpose == "outputs":
            return (self._checked(flat.call(own, inputs)[0], len(inputs)),)
        targets, weights = loss_arguments
        with torch.enable_grad():
            # Through `data`, so that changes to statistics in the same vector do not upset autograd.
            lent = [each.data for each in own]
            parameters = [each.requires_grad_() for each in lent[: len(flat.parameters)]]
            outputs, returned = flat.call(lent, inputs)
            loss = (row_losses(self._checked(outputs, len(inputs)).t(), targets) * weights).sum()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        for tensor, successor in zip(own, returned, strict=True):
            if successor.data_ptr() != tensor.data_ptr():
                tensor.copy_(successor.detach())
        return (torch.cat([gradient.reshape(-1) for gradient in gradients]),)

    def _checked(self, outputs: Tensor, rows: int) -> Tensor:
        expected = rows, self._shape.outputs
        if not isinstance(outputs, Tensor) or outputs.dim() != 2 or len(outputs) != rows:
            raise InputError(f"model: forward() must return one tensor of shape {list(expected)}")
        if outputs.shape[1] < expected[1] or (self._shape.regression and outputs.shape != expected):
            raise InputError(f"model: it has {outputs.shape[1]} outputs, and the data need {expected[1]}")
        return outputs

    def _example_vector(self, variant: int) -> Tensor:
        vector = self._vector.clone()
        if variant:
            # Layers that start at zero would otherwise hide what lies behind them.
            count = self.flat.parameter_count
            nudge = np.random.default_rng(variant).random(count, np.float32)
            vector[:count] += (torch.from_numpy(nudge).to(self._device) - 0.5) / 100
        return vector

    def example(self, purpose: Purpose, size: int, variant: int) -> list[Tensor]:
        """Fresh arguments for a kernel, without its noise."""
        batch = self._examples(size, variant)[: 1 if purpose == "outputs" else 3]
        return self.flat.views(self._example_vector(variant), self._counters.clone()) + batch

    def _trace(self, purpose: Purpose, size: int) -> Kernel:
        function, hidden = partial(self._run, self.flat, purpose), self.flat.hidden_state()
        try:
            checked = self.example(purpose, size, 1)
            with self._layout():
                recording = record(function, self.example(purpose, size, 0))
            expected = [*record(function, checked).outputs, *checked]
            if self.has_hidden_state or self.flat.hidden_state() != hidden:
                raise UntraceableError("it keeps state outside its parameters and stored buffers")
            kernel = Kernel(
                rewrites.for_one_node(recording, self._device), None, recording.noise, recording.bytes
            )
            found = self.try_out(kernel, self.example(purpose, size, 1))
            if not agree(found, expected) and not (
                _agree_but_for_kinks(purpose, found, expected) and self._is_faithful(recording, purpose, size)
            ):
                raise UntraceableError("a trace of it gives other results than it does")
        except (UntraceableError, RuntimeError) as obstacle:
            try:
                function(*self.example(purpose, size, 0))
            except RuntimeError as error:
                cause = str(error).splitlines()[0]
                raise InputError(
                    f"model: it fails on rows of shape {list(self._shape.inputs)}: {cause}"
                ) from error
            self.has_hidden_state |= self.flat.hidden_state() != hidden
            return Kernel(obstacle=str(obstacle).splitlines()[0])
        kernel.convolves = any(node.target is aten.convolution.default for node in recording.graph.nodes)
        kernel.alters_inputs = not torch.equal(checked[self.flat.view_count], self._examples(size, 1)[0])
        if self.batches(kernel):
            own = self.flat.view_count
            shared, buffers = range(own, own + (purpose == "outputs")), range(1, own)
            kernel.many = rewrites.for_many_nodes(recording, shared, buffers, self._device)
            if not self._batches_alike(kernel, purpose, size, expected[: 1 + own]):
                kernel.many = None
        return kernel

    def _is_faithful(self, recording: Recording, purpose: Purpose, size: int) -> bool:
        """Whether the trace, with no rewrite to change its rounding, gives what the model gives."""
        arguments = self.example(purpose, size, 1)
        with self._layout():
            outputs = record(partial(self._run, self.flat, purpose), arguments).outputs
        plain = Kernel(rewrites.as_recorded(recording), None, recording.noise)
        return agree(self.try_out(plain, self.example(purpose, size, 1)), [*outputs, *arguments])

    def _noise(self, kernel: Kernel) -> list[Tensor]:
        return [example_noise(noise, site, self._device) for site, noise in enumerate(kernel.noise)]

    def try_out(self, kernel: Kernel, arguments: list[Tensor]) -> list[Tensor]:
        """The kernel's result, followed by its arguments as it left them."""
        assert kernel.one is not None
        return [*kernel.one(*arguments, *self._noise(kernel)), *arguments]

    def _batches_alike(self, kernel: Kernel, purpose: Purpose, size: int, expected: list[Tensor]) -> bool:
        """Whether the second of two nodes, laid out as in a run, gets the result and the buffers expected."""
        assert kernel.many is not None
        tensors, batch, noise = self._wave_example(kernel, size, [0, 1])
        try:
            (result,) = kernel.many(*tensors, *([batch[0][1]] if purpose == "outputs" else batch), *noise)
        except RuntimeError:
            return False
        return _agree_but_for_kinks(purpose, [each[1] for each in (result, *tensors)], expected)

    def _wave_example(self, kernel: Kernel, size: int, variants: list[int]) -> list[list[Tensor]]:
        """The tensors, the batch and the noise of a node for each variant, laid out as in a run."""
        vectors = torch.stack([self._example_vector(variant) for variant in (0, 1)])[variants]
        batches = zip(self._examples(size, 0), self._examples(size, 1), strict=True)
        return [
            self.flat.views(vectors, self._counters.repeat(len(variants), 1)),
            [torch.stack(pair)[variants] for pair in batches],
            [torch.stack([each] * len(variants)) for each in self._noise(kernel)],
        ]

    def prepare_for(self, nodes: int, size: int) -> None:
        """Records what vmap does to train this many nodes, so that it too can run without the GIL."""
        kernel = self.get("train", size)
        assert kernel.many is not None
        recorded, first, second = (
            list(chain(*self._wave_example(kernel, size, [variant] + [1 - variant] * (nodes - 1))))
            for variant in (0, 1, 1)
        )
        function = rewrites.as_recorded(record(kernel.many, recorded))
        if agree([*function(*first), *first], [*kernel.many(*second), *second]):
            kernel.by_count[nodes] = function
