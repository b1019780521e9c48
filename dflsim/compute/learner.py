"""The model and the data on their device: trains versions, and scores them."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dflsim.compute.checks import compare_moves
from dflsim.compute.device import Column, Device
from dflsim.compute.executor import Executor
from dflsim.compute.local_training import (
    COUNTERS,
    TALLY,
    LocalTraining,
    TrainingData,
)
from dflsim.compute.minibatches import Minibatches
from dflsim.compute.own_rows import OwnRows
from dflsim.compute.scheduler import Threads
from dflsim.compute.scoring import (
    BATCH_BYTES,
    BATCH_ROWS,
    IMAGE_BATCH_ROWS,
    HeldOut,
    Totals,
    consensus_distance,
)
from dflsim.compute.store import Store
from dflsim.compute.tracing.kernels import Kernel, Kernels
from dflsim.compute.training import Trainer, nodes_per_task
from dflsim.core.framing import pack
from dflsim.core.functions import Tensors
from dflsim.core.operations import Part, Program, Version
from dflsim.errors import ScenarioWarning
from dflsim.learning.data import Data, as_inputs
from dflsim.learning.final import FinalModels
from dflsim.learning.flat import FlatModule, build_module
from dflsim.learning.metrics import Metric, Scores
from dflsim.learning.models import Model
from dflsim.learning.optimizers import Sgd
from dflsim.learning.partitions import Rows
from dflsim.learning.saved import SavedModels
from dflsim.learning.training import TrainSettings

MOST_BYTES_TO_BATCH = 2**20
"""On a CPU, nodes train as one batch if a minibatch makes less than this, since dispatch overhead then
exceeds the arithmetic."""

BATCHES_PER_TASK = 5
KEPT_OUTPUT_BYTES = 2**27
"""Models are scored in turns, so that about this much of their outputs waits for a user's metrics."""

OPTIMIZERS = "own optimizer/"

REHEARSAL_ROWS = 16


@dataclass(frozen=True)
class Learning:
    """What the compute needs to know of a scenario."""

    seed: int
    model: Model
    names: Sequence[str]
    saved: SavedModels | None
    """What the nodes start from, by their names, in place of random models."""
    constants: frozenset[str]
    train: TrainSettings
    augment: Sequence[str]
    optimizer_lasts: bool
    """Whether a node's optimizer keeps its state from one local training to the next."""
    test_rows: int | None
    metrics: Sequence[Metric]
    batched: bool | None
    cuda_graphs: bool


class Learner:
    """Its methods are for the main thread, between windows."""

    def __init__(
        self, learning: Learning, data: Data, shards: Sequence[Rows], store: Store, threads: Threads
    ) -> None:
        self._learning, self._data, self.store, self.threads = learning, data, store, threads
        self._on_card = store.device.is_card
        threads.call(self._prepare_training, shards)
        kernel = self._training.kernel
        self.has_hidden_state = self._kernels.has_hidden_state
        self.thread_count = 1 if kernel.obstacle else threads.threads
        self.executor = Executor(store, threads, self.thread_count, self._initial_model, self._trainer.work)
        self.step_bytes = kernel.bytes * self._most_steps
        """What one local training makes, which is a fixed measure of how long it takes."""

    def _prepare_training(self, shards: Sequence[Rows]) -> None:
        learning, data, store, place = self._learning, self._data, self.store, self.store.device.place
        inputs, targets = torch.from_numpy(data.train_x).to(place), torch.from_numpy(data.train_y).to(place)
        rescale = data.normalization.rescaler(place)
        rows = TrainingData(inputs, targets, data.shape, learning.augment, rescale)
        loss = learning.train.objective.loss(data.shape.task, place)
        self._kernels = kernels = Kernels(
            self._build, data.shape, loss, partial(_example_batch, rows), self._batches
        )
        steps = learning.train.steps_by_node(list(map(len, shards)), learning.seed)
        minibatches = Minibatches(shards, learning.train.batch_size, steps, learning.seed)
        self._most_steps, self._batch_rows = int(steps.max()), minibatches.size
        self._training = LocalTraining(
            learning.train, rows, kernels, minibatches.size, learning.seed, learning.optimizer_lasts
        )
        batched = self._training.kernel.many is not None
        kernels.batches = lambda _: batched
        self._trainer = Trainer(
            self._training, minibatches, kernels, store, learning.seed, learning.cuda_graphs
        )
        if counters := store.states.get(("node", COUNTERS)):
            counters.tensor[:] = kernels.flat.counter_vector()
            if saved := learning.saved:
                counters.tensor[:] = torch.stack(
                    [saved.start_of(name, kernels.flat)[1] for name in learning.names]
                )

    def prepare(self, held_out: Rows) -> None:
        """Readies it for a run: the rows to score on and, on a card, a comparison with the CPU."""
        if obstacle := self._training.kernel.obstacle:
            unsaved = " and with no checkpoints" if self.has_hidden_state else ""
            message = f"the model runs on one core, a node at a time{unsaved}, because {obstacle}"
            warnings.warn(message, ScenarioWarning, stacklevel=2)
        data, rows = self._data, slice(self._learning.test_rows)
        if data.shape.integer_inputs:
            # An id that an embedding lacks would otherwise fail inside a trace, at some later step.
            self.threads.call(self._kernels.try_on, self._as_inputs(_extreme_rows(data)))
        self.test = self.threads.call(self._held_out, data.test_x[rows], data.test_y[rows])
        self.validation: HeldOut | None = None
        if len(held_out):
            self.validation = self.threads.call(
                self._held_out, data.train_x[held_out], data.train_y[held_out]
            )
        self._own_rows = (
            None if data.test_owners is None else self.threads.call(self._rows_by_owner, data.test_owners)
        )
        # A module that runs as it is draws its noise from each device's own generator.
        if self._on_card and not obstacle:
            self._compare_with_cpu()

    @property
    def _scored_at_once(self) -> int:
        size = IMAGE_BATCH_ROWS if self._training.kernel.convolves and not self._on_card else BATCH_ROWS
        budget = max(BATCH_BYTES, self.store.device.task_bytes)
        return min(size, max(1, budget // max(1, self._training.kernel.bytes)) * self._batch_rows)

    def _as_inputs(self, rows: np.ndarray) -> Tensor:
        device = self.store.device
        return self._data.normalization.rescaler(device.place)(as_inputs(device.upload(rows)))

    def _held_out(self, inputs: np.ndarray, targets: np.ndarray) -> HeldOut:
        rows, size = (self._as_inputs(inputs), torch.from_numpy(targets)), self._scored_at_once
        return HeldOut(*rows, self._data.shape, self._kernels, self.store, size, self._learning.metrics)

    def _rows_by_owner(self, owners: NDArray[np.int64]) -> OwnRows:
        data, nodes = self._data, len(self._learning.names)
        rows = self._as_inputs(data.test_x), self.store.device.upload(data.test_y)
        return OwnRows(*rows, owners, nodes, data.shape, self._kernels, self._scored_at_once)

    def _compare_with_cpu(self) -> None:
        """Trains and mixes a small wave on both devices."""
        rows, data = np.arange(REHEARSAL_ROWS) % len(self._data.train_y), self._data
        few = replace(
            data, train_x=data.train_x[rows], train_y=data.train_y[rows], classes=data.shape.outputs
        )
        # Adam's first step is the gradient's sign, which magnifies rounding where that is near zero.
        train = self._learning.train.model_copy(update={"steps": 1, "epochs": None, "optimizer": Sgd()})
        learning = replace(self._learning, train=train, saved=None, cuda_graphs=False)
        start, found = _rehearse(learning, few, self.store, self.store.device, self.threads)
        _, expected = _rehearse(learning, few, self.store, Device.named("cpu"), self.threads)
        compare_moves(
            "training on the GPU",
            "on the CPU",
            {"model": start},
            *({"model": each} for each in (found, expected, expected)),
        )

    def _build(self, key: int = 0) -> FlatModule:
        learning = self._learning
        module = build_module(learning.model, self._data.shape, learning.seed, key)
        if learning.saved:
            learning.saved.load_into(module, learning.names[0])
        return FlatModule(module.to(self.store.device.place), learning.constants)

    def _batches(self, kernel: Kernel) -> bool:
        """A fixed rule: choosing by timing would make results depend on the machine's load."""
        if self._learning.batched is not None:
            return self._learning.batched
        # Batching makes convolutions grouped ones, which are slow on both devices.
        return not kernel.convolves and (self._on_card or kernel.bytes <= MOST_BYTES_TO_BATCH)

    def _initial_model(self, key: int) -> Tensor:
        if saved := self._learning.saved:
            return saved.start_of(self._learning.names[key], self._kernels.flat)[0]
        return (self._build(key) if key else self._kernels.flat).vector()

    def counters(self, nodes: Sequence[int]) -> Tensor:
        """A copy of each node's integer buffers."""
        if (counters := self.store.states.get(("node", COUNTERS))) is None:
            return torch.empty(len(nodes), 0, dtype=torch.int64)
        return counters.take(Column(np.array(nodes), self.store.device).rows()).clone()

    def score(self, models: Sequence[Version], held_out: HeldOut) -> Scores:
        """`models` has a version for each node. One that several nodes share is scored once."""
        holders = {version: node for node, version in reversed(list(enumerate(models)))}
        distinct = list(dict.fromkeys(models))
        size = nodes_per_task(held_out.kernel, self.store, held_out.batches[0][0].nbytes)
        groups = [distinct[first : first + size] for first in range(0, len(distinct), size)]
        starts = range(0, len(held_out.batches), BATCHES_PER_TASK)

        def totals(task: tuple[list[Version], int]) -> Totals:
            group, first = task
            nodes, batches = [holders[version] for version in group], slice(first, first + BATCHES_PER_TASK)
            return held_out.totals(nodes, self.store.gather(group), self.counters(nodes), batches)

        sums = []
        own: list[dict[str, float]] = []
        at_once = max(1, KEPT_OUTPUT_BYTES // max(1, size * held_out.kept_bytes))
        for first in range(0, len(groups), at_once):
            tasks = list(product(groups[first : first + at_once], starts))
            parts = self.threads.map(totals, tasks, self.thread_count)
            for at in range(0, len(parts), len(starts)):
                of_group = parts[at : at + len(starts)]
                sums.append(torch.stack([part.sums for part in of_group]))
                own += self.threads.call(held_out.own_figures, of_group) if held_out.kept_bytes else []
        places = {version: place for place, version in enumerate(distinct)}
        order = [places[version] for version in models]
        return held_out.scores(
            torch.cat(sums, 1).cpu().numpy().sum(0)[order], [own[at] for at in order if own]
        )

    def score_on_own_rows(self, models: Sequence[Version]) -> dict[str, NDArray[Any]]:
        """Columns with a row for each node, if the test rows have owners."""
        if (own := self._own_rows) is None:
            return {}

        def totals(node: int) -> Tensor:
            return own.totals(node, self.store.gather([models[node]])[0], self.counters([node])[0])

        sums = torch.stack(self.threads.map(totals, range(len(models)), self.thread_count)).cpu().numpy()
        with np.errstate(invalid="ignore"):
            loss, accuracy = (sums[:, :2] / sums[:, 2:]).T
        return {"own_accuracy": accuracy, "own_loss": loss, "test_rows": own.counts}

    def final_models(self, models: Sequence[Version]) -> FinalModels:
        distinct = list(dict.fromkeys(models))
        places = {version: place for place, version in enumerate(distinct)}
        # A card may have no room for a second copy of all models.
        vectors = torch.empty(len(distinct), self.store.layout.length)
        for row, version in zip(vectors, distinct, strict=True):
            row.copy_(self.store.vector(version))
        counters = self.counters(range(len(models))).cpu()
        rows = dict(zip(self._learning.names, (places[version] for version in models), strict=True))
        return FinalModels(self._kernels.flat, vectors, counters, rows)

    def training_tally(self) -> NDArray[np.float64]:
        """Each node's TALLY since the last call."""
        tally = self.store.states["node", TALLY.name].tensor
        sums = tally.cpu().numpy().copy()
        tally.zero_()
        return sums

    def memory(self) -> Tensors:
        """What a checkpoint needs beyond the store."""
        own = self._training.own
        return {f"{OPTIMIZERS}{node}": state for node, state in (own.memory() if own else {}).items()}

    def resume(self, tensors: Mapping[str, Tensor]) -> None:
        if f"state/node/{TALLY.name}" not in tensors:
            # The checkpoint is older than the tally, so the next evaluation cannot know these figures.
            self.store.states["node", TALLY.name].tensor.fill_(np.nan)
        if own := self._training.own:
            names = [name for name in tensors if name.startswith(OPTIMIZERS)]
            own.resume({int(name.removeprefix(OPTIMIZERS)): tensors[name].clone() for name in names})

    def consensus_distance(self, models: Sequence[Version]) -> float:
        return self.threads.call(
            consensus_distance, self.store, models[:1] if len(set(models)) == 1 else models
        )

    def weights_hash(self, models: Sequence[Version]) -> str:
        def digest(version: Version) -> bytes:
            return hashlib.sha256(self.store.vector(version).cpu().numpy().data).digest()

        distinct = list(set(models))
        digests = dict(zip(distinct, self.threads.map(digest, distinct, self.thread_count), strict=True))
        return hashlib.sha256(b"".join(digests[version] for version in models)).hexdigest()

    def module(self, version: Version, node: int) -> nn.Module:
        """A copy of the model that holds this version, in evaluation mode."""
        flat = self._build()
        values = flat.unflattened(flat.views(self.store.vector(version), self.counters([node])[0]))
        for tensor, value in zip([*flat.travelling.values(), *flat.counters.values()], values, strict=True):
            tensor.detach().copy_(value)
        return flat.module.eval()


def _rehearse(
    learning: Learning, data: Data, like: Store, device: Device, threads: Threads
) -> tuple[Tensor, Tensor]:
    """Two nodes' initial models, and their models after a training and a mix that loses every third chunk."""
    layout = like.layout
    store, program = Store(layout, device, {"node": 2}), Program(layout)
    rows = np.arange(len(data.train_y))
    learner = Learner(learning, data, [rows[::2], rows[1::2]], store, threads)
    start, bits = program.initialize(0), pack(np.arange(layout.dense.chunks) % 3 < 2)
    ends = [program.train(node, 0, 0.1, start, False, None)[0] for node in range(2)]
    mixes = [
        program.mix([program.whole(own), Part(other, bits, start)], [0.6, 0.4])
        for own, other in (ends, ends[::-1])
    ]
    learner.executor.run(program.cut())
    return store.gather([start, start]), store.gather(mixes)


def _extreme_rows(data: Data) -> NDArray[Any]:
    """The training and test rows that hold the lowest and the highest input."""
    parts = data.train_x, data.test_x
    return np.stack([rows[at // rows[0].size] for rows in parts for at in (rows.argmin(), rows.argmax())])


def _example_batch(data: TrainingData, size: int, variant: int) -> list[Tensor]:
    rows = (torch.arange(size, device=data.inputs.device) * 7 + variant * 11) % len(data.inputs)
    return [
        as_inputs(data.inputs[rows]),
        data.targets[rows],
        torch.full((size,), 1 / size, device=rows.device),
    ]
