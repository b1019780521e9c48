"""What a model sends and how much memory it takes, found before a run."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from dflsim.config.fingerprints import fingerprint
from dflsim.core.framing import Layout
from dflsim.errors import InputError
from dflsim.learning.calling import outputs_of
from dflsim.learning.data import DataShape
from dflsim.learning.datasets.memory import once
from dflsim.learning.flat import FlatModule, build_module, same_values
from dflsim.learning.models import Model
from dflsim.learning.modules import seeded
from dflsim.learning.own_code import blaming

PROBE_ROWS = 4
PROBE_CALLS = 3
MOST_PROBED_PARAMETERS = 10**9


@dataclass(frozen=True)
class ModelSize:
    layout: Layout
    constants: frozenset[str]
    """The stored float buffers that training does not change, and that therefore do not travel."""
    shared_bytes: int
    """Of frozen parameters and constants, which all nodes share."""
    row_bytes: int
    """What the backward pass keeps for each row of a batch, or 0 if that was not asked for."""


def measure_model(model: Model, shape: DataShape, chunk_bytes: int, activations: bool = False) -> ModelSize:
    """A sweep's cells mostly share their model, and a large one takes a second to measure."""
    question = "model size", fingerprint(model), shape, chunk_bytes, activations
    return once(question, lambda: _measure(model, shape, chunk_bytes, activations))


def _measure(model: Model, shape: DataShape, chunk_bytes: int, activations: bool) -> ModelSize:
    """It is built without memory first, so that one that is too large can be refused."""
    try:
        # Loading weights into a module with no memory warns that nothing is copied.
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            flat = FlatModule(build_module(model, shape, 0))
    except RuntimeError, TypeError:
        # Its constructor needs real values.
        with blaming("model: building it fails"):
            flat = FlatModule(build_module(model, shape, 0))
    constants, row_bytes = frozenset[str](), 0
    if (activations or _doubtful_buffers(flat)) and flat.parameter_count <= MOST_PROBED_PARAMETERS:
        constants, row_bytes = _probe(FlatModule(build_module(model, shape, 0)), shape)
    flat = FlatModule(flat.module, constants)
    everything = sum(each.nbytes for each in [*flat.module.parameters(), *flat.module.buffers()])
    layout = flat.layout(chunk_bytes)
    return ModelSize(layout, constants, everything - 4 * layout.length, row_bytes)


def flops_per_row(model: Model, shape: DataShape) -> float:
    """Of the matrix products and convolutions in a forward and a backward pass."""
    module, size = build_module(model, shape, 0).train(), (PROBE_ROWS, *shape.inputs)
    rows = torch.ones(size, dtype=torch.int64 if shape.integer_inputs else None)
    # The counter does not see into the CPU's fused kernels for attention and recurrent layers.
    with (
        seeded(0, torch.device("cpu")),
        torch.enable_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        outputs_of(module, rows, shape).sum().backward()
    if not counter.get_total_flops():
        raise InputError(
            "nodes.speed: the model has no matrix product or convolution to count; set nodes.period"
        )
    return counter.get_total_flops() / PROBE_ROWS


def _doubtful_buffers(flat: FlatModule) -> dict[str, Tensor]:
    """The float buffers other than the running statistics of a norm that trains."""
    norms = [
        each for each in flat.module.train().modules() if isinstance(each, nn.modules.batchnorm._NormBase)
    ]
    running = {id(buffer) for norm in norms if norm.training for buffer in norm.buffers()}
    return {name: buffer for name, buffer in flat.statistics.items() if id(buffer) not in running}


def _probe(flat: FlatModule, shape: DataShape) -> tuple[frozenset[str], int]:
    """Trains a spare module on made-up rows, to see which buffers it writes to and what it keeps."""
    module, doubtful = flat.module, _doubtful_buffers(flat)
    before = {name: (buffer._version, buffer.clone()) for name, buffer in doubtful.items()}
    own = {each.untyped_storage().data_ptr() for each in [*module.parameters(), *module.buffers()]}
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in own:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    size = PROBE_ROWS, *shape.inputs
    with seeded(0, torch.device("cpu")), torch.enable_grad():
        try:
            for _ in range(PROBE_CALLS if doubtful else 1):
                rows = torch.randint(2, size) if shape.integer_inputs else torch.randn(size)
                kept.clear()
                with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
                    outputs = outputs_of(module.train(), rows, shape)
                if doubtful:
                    outputs.sum().backward()
                    outputs_of(module.eval(), rows, shape)
        except Exception:
            # The run calls it on real rows, and explains what goes wrong there.
            return frozenset(), 0
    constants = [
        name
        for name, (writes, value) in before.items()
        if module.get_buffer(name) is doubtful[name]
        and doubtful[name]._version == writes
        and same_values(doubtful[name], value)
    ]
    return frozenset(constants), sum(kept.values()) // PROBE_ROWS
