"""The model and the data on their device: trains versions, and scores them."""

import hashlib
import warnings
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from dflsim.compute.cuda_graphs import replayer_for
from dflsim.compute.minibatches import Minibatches
from dflsim.compute.planning import Work, task_bytes
from dflsim.compute.scheduler import Threads
from dflsim.compute.scoring import BATCH_ROWS, IMAGE_BATCH_ROWS, HeldOut, Scores, consensus_distance
from dflsim.compute.store import Store
from dflsim.compute.tracing.kernels import Kernel, Kernels
from dflsim.compute.training import Trainer, TrainingData
from dflsim.core.operations import Train, Version
from dflsim.errors import ScenarioWarning
from dflsim.learning.data import Data, as_inputs
from dflsim.learning.flat import FlatModule, build_module
from dflsim.learning.settings import Split
from dflsim.methods.compression.feedback import RESIDUAL
from dflsim.scenario.schema import Scenario

MOST_BYTES_TO_BATCH = 2**20
"""On a CPU, nodes train as one batch if a minibatch makes less than this: calls then cost more than sums."""

BATCHES_PER_TASK = 5


class Learner:
    """Its methods are for the main thread, between windows."""

    def __init__(self, scenario: Scenario, data: Data, split: Split, store: Store, workers: Threads) -> None:
        self._scenario, self._data, self.store, self._workers = scenario, data, store, workers
        self._cuda = store.device.type == "cuda"
        workers.call(self._prepare, split)
        self.has_hidden_state = self._kernels.has_hidden_state
        if obstacle := self._trainer.kernel.obstacle:
            unsaved = " and with no checkpoints" * self.has_hidden_state
            message = f"the model runs on one core, a node at a time{unsaved}, because {obstacle}"
            warnings.warn(message, ScenarioWarning, stacklevel=2)
        self.threads = 1 if obstacle or self._cuda else workers.threads
        self.step_bytes = self._trainer.kernel.bytes * scenario.train.steps
        """What one local training makes: a fixed measure of how long it takes."""

    def _prepare(self, split: Split) -> None:
        scenario, data, store = self._scenario, self._data, self.store
        inputs, targets, classes = (
            torch.from_numpy(data.train_x),
            torch.from_numpy(data.train_y),
            data.shape.outputs,
        )
        training = TrainingData(
            inputs.to(store.device), targets.to(store.device), classes, scenario.data.augment
        )
        # vmap cannot batch convolutions whose channels are last.
        channels_last = not self._cuda and not scenario.compute.batched
        examples = partial(_example_batch, training)
        self._kernels = kernels = Kernels(self._build, data.shape, examples, channels_last)
        kernels.batches = self._batches
        minibatches = Minibatches(
            split.shards, scenario.train.batch_size, scenario.train.steps, scenario.seed
        )
        replayer = replayer_for(store.device, scenario.compute.cuda_graphs)
        self._trainer = Trainer(
            scenario.train,
            training,
            minibatches,
            kernels,
            store,
            scenario.seed,
            scenario.server is None,
            replayer,
        )
        batched = self._trainer.kernel.many is not None
        kernels.batches = lambda _: batched
        if 1 < (full := self._batch_size(self._trainer.kernel)) <= len(split.shards) and not self._cuda:
            kernels.prepare_for(full, minibatches.size)
        rows = slice(scenario.eval.samples)
        test = torch.from_numpy(data.test_x[rows]), torch.from_numpy(data.test_y[rows])
        size = IMAGE_BATCH_ROWS if self._trainer.kernel.convolves and not self._cuda else BATCH_ROWS
        self.test = HeldOut(*test, classes, kernels, store, size)
        self.validation = None
        if len(split.validation):
            held_out = torch.from_numpy(split.validation)
            self.validation = HeldOut(inputs[held_out], targets[held_out], classes, kernels, store, size)

    def _build(self, key: int = 0) -> FlatModule:
        module = build_module(self._scenario.model, self._data.shape, self._scenario.seed, key)
        return FlatModule(module.to(self.store.device))

    def _batches(self, kernel: Kernel) -> bool:
        """A fixed rule: choosing by timing would make results depend on the machine's load."""
        if self._scenario.compute.batched is not None:
            return self._scenario.compute.batched
        return self._cuda or (kernel.bytes <= MOST_BYTES_TO_BATCH and not kernel.convolves)

    def _batch_size(self, kernel: Kernel, shared_bytes: int = 0) -> int:
        if kernel.many is None:
            return 1
        return max(
            1 if self._cuda else 4, task_bytes(self.store.device) // max(1, kernel.bytes - shared_bytes)
        )

    def work(self, trainings: list[Train]) -> Work:
        return Work(
            trainings, self._trainer.run, self._batch_size(self._trainer.kernel), self._trainer.batch_key
        )

    def initial_model(self, key: int) -> Tensor:
        return (self._build(key) if key else self._kernels.flat).vector()

    def score(self, models: Sequence[Version], held_out: HeldOut) -> Scores:
        """`models` has a version for each node. One that several nodes share is scored once."""
        holders = {version: node for node, version in reversed(list(enumerate(models)))}
        distinct = list(dict.fromkeys(models))
        size = self._batch_size(held_out.kernel, held_out.batches[0][0].nbytes)
        groups = [distinct[first : first + size] for first in range(0, len(distinct), size)]
        starts = range(0, len(held_out.batches), BATCHES_PER_TASK)

        def totals(task: tuple[list[Version], int]) -> Tensor:
            group, first = task
            nodes, batches = [holders[version] for version in group], slice(first, first + BATCHES_PER_TASK)
            return held_out.totals(nodes, self.store.gather(group), self._trainer.counters(nodes), batches)

        parts = self._workers.map(
            totals, [(group, first) for first in starts for group in groups], self.threads
        )
        summed = torch.cat(parts).cpu().numpy().reshape(len(starts), len(distinct), -1).sum(0)
        places = {version: place for place, version in enumerate(distinct)}
        summed = summed[[places[version] for version in models]]
        return Scores(summed[:, 0] / held_out.count, summed[:, 1:], held_out.rows)

    def consensus_distance(self, models: Sequence[Version]) -> float:
        return self._workers.call(
            consensus_distance, self.store, models[:1] if len(set(models)) == 1 else models
        )

    def residual_figures(self, models: Sequence[Version], nodes: Sequence[int]) -> dict[str, float]:
        """Means over those of the nodes that have a residual so far."""
        holders = [node for node in nodes if RESIDUAL in self.store.states.get(node, ())]

        @lru_cache(maxsize=1)
        def gradient_of(version: Version, node: int) -> Tensor:
            return gradient_at(node, self.store.vector(version).clone())

        def gradient_at(node: int, model: Tensor) -> Tensor:
            return (self.validation or self.test).gradient(node, model, self._trainer.counters([node]))

        def figures(node: int) -> list[float]:
            residual = self.store.states[node][RESIDUAL]
            if not self._scenario.eval.mismatch:
                return [float(residual.norm())]
            shifted = self.store.vector(models[node]).clone()
            shifted[: len(residual)] -= residual
            # With a server, all clients share the model and so its gradient.
            scorer = 0 if self._scenario.server else node
            mismatch = gradient_at(scorer, shifted) - gradient_of(models[node], scorer)
            return [float(residual.norm()), float(mismatch.double().square().sum())]

        means = np.mean(self._workers.map(figures, holders, self.threads), 0) if holders else ()
        return dict(zip(("residual_norm", "gradient_mismatch"), map(float, means), strict=False))

    def weights_hash(self, models: Sequence[Version]) -> str:
        def digest(version: Version) -> bytes:
            return hashlib.sha256(self.store.vector(version).cpu().numpy().data).digest()

        digests = {version: digest(version) for version in set(models)}
        return hashlib.sha256(b"".join(digests[version] for version in models)).hexdigest()

    def module(self, version: Version, node: int) -> nn.Module:
        """A copy of the model that holds this version, in evaluation mode."""
        flat = self._build()
        values = flat.unflattened(flat.views(self.store.vector(version), self._trainer.counters([node])))
        for tensor, value in zip([*flat.travelling.values(), *flat.counters.values()], values, strict=True):
            tensor.detach().copy_(value)
        return flat.module.eval()


def _example_batch(data: TrainingData, size: int, variant: int) -> list[Tensor]:
    rows = (torch.arange(size, device=data.inputs.device) * 7 + variant * 11) % len(data.inputs)
    return [
        as_inputs(data.inputs[rows]),
        data.targets[rows],
        torch.full((size,), 1 / size, device=rows.device),
    ]
