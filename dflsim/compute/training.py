"""Local training of one node, or of many as one batch."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.cuda_graphs import Replayer
from dflsim.compute.minibatches import NO_ROW, Minibatches
from dflsim.compute.optimizers import Optimizer, by_node
from dflsim.compute.store import Store
from dflsim.compute.tracing.kernels import Kernel, Kernels, agree
from dflsim.core.operations import Train
from dflsim.core.streams import integer_seed, stream
from dflsim.learning.augmentation import augment
from dflsim.learning.data import as_inputs
from dflsim.learning.training import TrainSettings

COUNTERS = "model counters"


@dataclass(frozen=True)
class TrainingData:
    inputs: Tensor
    targets: Tensor
    classes: int
    augment: Sequence[str]


class Trainer:
    def __init__(
        self,
        settings: TrainSettings,
        data: TrainingData,
        minibatches: Minibatches,
        kernels: Kernels,
        store: Store,
        seed: int,
        lasting_optimizer: bool,
        replayer: Replayer | None,
    ) -> None:
        self._settings, self._data, self._minibatches, self._kernels = settings, data, minibatches, kernels
        self._store, self._seed, self._lasting, self._replayer = store, seed, lasting_optimizer, replayer
        self._counters = kernels.flat.counter_vector().to(store.device)
        self.kernel = kernels.get("train", minibatches.size)
        """For a full batch."""
        self._pads = self._padding_is_harmless()

    def _padding_is_harmless(self) -> bool:
        """Whether rows of weight 0 change nothing, so that one kernel serves every batch size.

        They do change something under BatchNorm, or any other layer that looks across rows.
        """
        size, own = self._minibatches.size, self._kernels.flat.view_count
        if size < 3 or self.kernel.one is None or (short := self._kernels.get("train", 2)).one is None:
            return False
        padded, exact = self._kernels.example("train", size, 1), self._kernels.example("train", size, 1)
        padded[-1][2:] = 0
        exact[own:] = [tensor[:2] for tensor in exact[own:]]
        results = self._kernels.try_out(self.kernel, padded), self._kernels.try_out(short, exact)
        return agree(results[0][: 1 + own], results[1][: 1 + own], 2e-5)

    def batch_key(self, training: Train) -> Hashable:
        """Trainings can share a batch if their keys are equal."""
        return None if self._pads else self._minibatches.sizes(training.node, training.count)

    def run(self, trainings: Sequence[Train]) -> None:
        with self._store.editing(
            [each.start for each in trainings], [each.out for each in trainings]
        ) as vectors:
            self._train(trainings, vectors)

    def _train(self, trainings: Sequence[Train], vectors: Tensor) -> None:
        """Here and below, tensors have a leading dimension of nodes only if there are several."""
        store, steps, count = self._store, self._settings.steps, self._store.layout.parameters
        counters = self.counters([each.node for each in trainings])
        tensors = self._kernels.flat.views(vectors, counters)
        optimizer = Optimizer(self._settings, store, trainings, tensors[0], self._lasting)
        corrections = [each.correction for each in trainings if each.correction is not None]
        if corrections:
            correction = store.gather(corrections).view_as(vectors)[..., :count]
            mean_gradient = vectors.new_zeros(len(trainings), store.layout.length)

        for position, batch in enumerate(self._batches(trainings)):
            gradients = self._gradients(trainings, position, tensors, batch)
            optimizer.regularize(gradients)
            if corrections:
                mean_gradient[:, :count].add_(gradients.add_(correction), alpha=1 / steps)
            optimizer.step(gradients)

        if corrections:
            store.scatter([each.gradient for each in trainings if each.gradient is not None], mean_gradient)
        for each, row in zip(trainings, by_node(counters), strict=True) if len(self._counters) else ():
            store.states[each.node][COUNTERS] = row.clone()

    def counters(self, nodes: Sequence[int]) -> Tensor:
        """A copy."""
        if not len(self._counters):
            return self._counters
        rows = [self._store.states[node].get(COUNTERS, self._counters) for node in nodes]
        return torch.stack(rows) if len(rows) > 1 else rows[0].clone()

    def _batches(self, trainings: Sequence[Train]) -> Iterator[list[Tensor]]:
        """For each local step: inputs, targets and row weights."""
        data, store, nodes = self._data, self._store, len(trainings)
        rows = np.array([self._minibatches.rows(each.node, each.count) for each in trainings]).swapaxes(0, 1)
        present = rows != NO_ROW
        sizes = present.sum(2, keepdims=True)
        weights = np.divide(present, sizes, dtype=np.float32, order="C")
        rows = np.where(present, rows, rows[:, :, :1])
        flipped = np.array([each.flip_labels for each in trainings])
        for position in range(len(rows)):
            size = rows.shape[2] if self._pads else sizes.item(position, 0, 0)
            indices = store.on_device(rows[position, :, :size].ravel())
            inputs, targets = (
                as_inputs(data.inputs.index_select(0, indices)),
                data.targets.index_select(0, indices),
            )
            if data.augment:
                draws = [
                    rng.random((size, 3), np.float32) for rng in self._streams("augment", trainings, position)
                ]
                inputs = augment(inputs, data.augment, store.on_device(np.concatenate(draws)))
            if flipped.any():
                flips = store.on_device(flipped.repeat(size)).view(-1, *[1] * (targets.dim() - 1))
                targets = torch.where(
                    flips, -targets if targets.dim() > 1 else data.classes - 1 - targets, targets
                )
            batch = [inputs, targets, store.on_device(weights[position, :, :size].ravel())]
            yield batch if nodes == 1 else [tensor.unflatten(0, (nodes, size)) for tensor in batch]

    def _streams(self, purpose: str, trainings: Sequence[Train], *key: int) -> list[np.random.Generator]:
        return [stream(self._seed, purpose, each.node, each.count, *key) for each in trainings]

    def _gradients(
        self, trainings: Sequence[Train], position: int, tensors: list[Tensor], batch: list[Tensor]
    ) -> Tensor:
        kernel: Kernel = self._kernels.get("train", batch[-1].shape[-1])
        if len(trainings) > 1 and kernel.many is None:
            return torch.stack(
                [
                    self._gradients([each], position, [t[node] for t in tensors], [t[node] for t in batch])
                    for node, each in enumerate(trainings)
                ]
            )
        if kernel.one is None:
            seed = integer_seed(self._seed, "noise", trainings[0].node, trainings[0].count, position)
            return self._kernels.eager("train", trainings[0].node, seed, *tensors, *batch)[0]
        noise = []
        for site, law in enumerate(kernel.noise):
            draws = [law.draw(rng) for rng in self._streams("noise", trainings, position, site)]
            noise.append(self._store.on_device(draws[0] if len(trainings) == 1 else np.array(draws)))
        function = kernel.one if len(trainings) == 1 else kernel.by_count.get(len(trainings), kernel.many)
        assert function is not None
        arguments = [*tensors, *batch, *noise]
        if self._replayer is None:
            return function(*arguments)[0]
        return self._replayer.call(function, arguments, len(trainings), changing=range(1, len(tensors)))
