"""Records the ATen calls of a function, backward pass included, as an fx graph.

make_fx does the same, but spends a second on imports at its first call and much longer on each shape.
"""

import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dflsim.core.noise import as_bernoulli, as_normal, as_uniform, random_bits

aten = torch.ops.aten

UNIFORM_LIKE = (aten.rand.default, aten.rand_like.default)
NORMAL_LIKE = (aten.randn.default, aten.randn_like.default)
VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class UntraceableError(Exception):
    """What the function does depends on more than its inputs' shapes."""


class HiddenStateError(UntraceableError):
    """The function writes to a tensor that it was not given."""


@dataclass(frozen=True)
class Draw:
    """A random draw of the function's, which has become an input."""

    law: Literal["bernoulli", "uniform", "normal"]
    shape: tuple[int, ...]
    probability: float = 0.0

    def values(self, keys: Tensor, *site: int) -> Tensor:
        """A draw for each key."""
        bits = random_bits(keys, math.prod(self.shape), *site).view(len(keys), *self.shape)
        if self.law == "bernoulli":
            return as_bernoulli(bits, self.probability)
        return as_normal(bits) if self.law == "normal" else as_uniform(bits)


class Example(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    dense: bool
    """Whether it is contiguous, or a matrix whose transpose is."""


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() == 2 and tensor.stride() == (1, tensor.shape[0]))


@dataclass
class Recording:
    graph: fx.Graph
    """Takes the function's inputs, then a value for each draw. A node's `meta["example"]` describes it.
    `meta["aliased"]` marks a view that must stay one, since its memory is written to while others see it."""
    constants: dict[str, Tensor]
    draws: list[Draw]
    outputs: Sequence[Tensor]
    bytes: int
    """Of all the tensors that one call takes and makes, apart from constants."""
    changed_inputs: set[int]
    device: torch.device


def record(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], for_replay: bool = True
) -> Recording:
    """Calls the function once, with `example_noise` in place of its own.

    Unless it is `for_replay`, only the outputs count, and so the function may read any values.
    """
    device = inputs[0].device
    recorder, before = _Recorder(inputs, for_replay), _generator_states(device)
    with _NoValues(recorder), recorder:
        outputs = function(*inputs)
    if _generator_states(device) != before:
        raise UntraceableError("it draws random numbers in a way that cannot be made an input")
    recorder.graph.output(tuple(recorder.node_of(output) for output in outputs))
    recorder.graph.eliminate_dead_code(_has_effect)
    changed = {at for at, each in enumerate(inputs) if _memory(each) in recorder.changed_memory}
    return Recording(
        recorder.graph, recorder.constants, recorder.draws, outputs, recorder.bytes(), changed, device
    )


def example_noise(draws: Sequence[Draw], device: torch.device, first_site: int = 0) -> list[Tensor]:
    keys = torch.ones(1, 2, dtype=torch.int32, device=device)
    return [draw.values(keys, site)[0] for site, draw in enumerate(draws, first_site)]


def _has_effect(node: fx.Node) -> bool:
    # Batch norms update their statistics without their schemas saying so.
    mutates = getattr(getattr(node.target, "_schema", None), "is_mutable", False) or "batch_norm" in node.name
    return node.op in ("placeholder", "output") or mutates


def _generator_states(device: torch.device) -> Any:
    numpy_state = [np.asarray(each).tobytes() for each in np.random.get_state()]  # noqa: NPY002
    on_device = torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None
    return random.getstate(), numpy_state, torch.get_rng_state().numpy().tobytes(), on_device


class _NoValues(TorchFunctionMode):
    """These read a tensor's values without any ATen call that the recorder would see."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__):
            self._recorder.allow_reading(args[:1], func is Tensor.tolist)
        return func(*args, **(kwargs or {}))


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _memories(values: Any) -> list[int]:
    found: list[int] = []
    fx.node.map_aggregate(
        values, lambda each: found.append(_memory(each)) if isinstance(each, Tensor) else None
    )
    return found


def _view(tensor: Tensor) -> Any:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class _Recorder(TorchDispatchMode):
    """Tensors are known by the memory that they view. All memory is kept, so no address is used twice."""

    def __init__(self, inputs: Sequence[Tensor], for_replay: bool) -> None:
        super().__init__()
        self._for_replay = for_replay
        self._varying = set(map(_memory, inputs))
        """The memory whose values follow from the inputs or the noise."""
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self.draws: list[Draw] = []
        self.changed_memory: set[int] = set()
        self._views: dict[int, dict[Any, fx.Node]] = defaultdict(dict)
        """For each block of memory, the first node of each view of it."""
        self._nodes: dict[Any, fx.Node] = {}
        self._alive: dict[int, torch.UntypedStorage] = {}
        """Holding the tensors instead would make autograd copy each gradient."""
        self._constant_memory: set[int] = set()
        self._device = inputs[0].device
        for position, tensor in enumerate(inputs):
            self._last_input = self._know(tensor, self.graph.placeholder(f"input_{position}"))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first call imports the compiler, which takes a second.
        return False

    def bytes(self) -> int:
        made = self._alive.keys() - self._constant_memory
        return sum(self._alive[memory].nbytes() for memory in made)

    def allow_reading(self, arguments: Any, only_reads: bool = True) -> None:
        """Values that are the same at every call, such as a causal mask's, may steer the function."""
        if self._for_replay and not (only_reads and self._varying.isdisjoint(_memories(arguments))):
            raise UntraceableError("what it does depends on a tensor's values")

    def _know(self, tensor: Tensor, node: fx.Node) -> fx.Node:
        self._nodes[_view(tensor)], self._alive[_memory(tensor)] = node, tensor.untyped_storage()
        self._views[_memory(tensor)].setdefault(_view(tensor), node)
        node.meta["example"] = Example(tensor.shape, tensor.dtype, _is_dense(tensor))
        return node

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if _view(value) not in self._nodes:
            if value.numel() and _memory(value) in self._alive.keys() - self._constant_memory:
                raise UntraceableError("it makes a view that the recorder cannot see")
            name = f"constant_{len(self.constants)}"
            self.constants[name] = value.detach()
            self._constant_memory.add(_memory(value))
            self._know(value, self.graph.get_attr(name))
        return self._nodes[_view(value)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (aten.detach.default, aten.alias.default):
            return func(*args)
        if func is aten.lift_fresh.default:
            return self._call(aten.clone.default, *args)
        if VALUE_DEPENDENT.intersection(func.tags) and not _indexes_by_position(func, args):
            self.allow_reading((args, kwargs))
        if torch.Tag.nondeterministic_seeded in func.tags:
            if kwargs.get("generator") is not None:
                raise UntraceableError("it draws from a generator of its own")
            if (drawn := self._with_noise(func, args, kwargs)) is not None:
                return drawn
        return self._call(func, *args, **kwargs)

    def _call(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.graph.call_function(func, *fx.node.map_aggregate((args, kwargs), self.node_of))
        if (
            func._schema.is_mutable
            and isinstance(changed := kwargs.get("out", args[0]), Tensor)
            and changed.numel()
        ):
            self._note_change(_memory(changed))
        result, given = func(*args, **kwargs), _memories((args, kwargs))
        if not self._varying.isdisjoint(given):
            self._varying.update(_memories(result), given if func._schema.is_mutable else ())
        if isinstance(result, Tensor):
            self._know(result, node)
        elif isinstance(result, tuple | list):
            for position, each in enumerate(result):
                if isinstance(each, Tensor):
                    self._know(each, self.graph.call_function(operator.getitem, (node, position)))
        return result

    def _note_change(self, memory: int) -> None:
        if memory in self._constant_memory:
            raise HiddenStateError(
                "it changes a tensor that is neither a trained parameter nor a stored buffer"
            )
        self.changed_memory.add(memory)
        # The first view is the tensor that the memory was made for.
        for node in list(self._views[memory].values())[1:]:
            node.meta["aliased"] = True

    def _draw(self, law: Any, shape: Sequence[int], probability: float = 0.0) -> Tensor:
        draw = Draw(law, tuple(shape), probability)
        (value,) = example_noise([draw], self._device, len(self.draws))
        with self.graph.inserting_after(self._last_input):
            self._last_input = self._know(value, self.graph.placeholder(f"noise_{len(self.draws)}"))
        self.draws.append(draw)
        self._varying.add(_memory(value))
        return value

    def _with_noise(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The call, rewritten to take its randomness as an input. None for one that is not known."""
        call, first, rest = self._call, args[0], args[1:]
        if func is aten.bernoulli_.float:
            return call(aten.copy_.default, first, self._draw("bernoulli", first.shape, *(rest or [0.5])))
        if func is aten.native_dropout.default and rest[1] is not False:
            kept = self._draw("bernoulli", first.shape, 1 - rest[0])
            scale = 1 / (1 - rest[0]) if rest[0] < 1 else 0.0
            dropped = call(aten.mul.Tensor, call(aten.mul.Tensor, first, kept), scale)
            return dropped, call(aten.gt.Scalar, kept, 0)
        if func in UNIFORM_LIKE + NORMAL_LIKE and kwargs.get("dtype") in (None, torch.float32):
            shape = first.shape if isinstance(first, Tensor) else first
            drawn = self._draw("uniform" if func in UNIFORM_LIKE else "normal", shape)
            like = first if isinstance(first, Tensor) and first.is_floating_point() else drawn
            return call(aten._to_copy.default, drawn, dtype=kwargs.get("dtype") or like.dtype)
        return None


def _indexes_by_position(func: Any, args: Any) -> bool:
    """Indexing is tagged as value-dependent, but its shape depends on values only under a boolean mask."""
    return func is aten.index.Tensor and all(each is None or each.dtype == torch.int64 for each in args[1])
