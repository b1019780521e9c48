"""Plans a window's trainings, and runs each task of them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dflsim.compute.capture import captures_for
from dflsim.compute.device import Column
from dflsim.compute.local_training import CORRECTION, MEAN_GRADIENT, MODEL, Batching, LocalTraining
from dflsim.compute.minibatches import NO_ROW, Minibatches
from dflsim.compute.plan import RowsOf, Work
from dflsim.compute.store import Store
from dflsim.compute.tracing.direct import Purpose
from dflsim.compute.tracing.kernels import Kernel, Kernels
from dflsim.core.noise import noise_keys
from dflsim.core.window import NONE, Integers, Trainings

LEAST_CPU_BATCH = 4

MOST_CAPTURED_STEPS = 64
"""A capture grows with the local steps, and many of them already make up for the cost of a task."""


def nodes_per_task(kernel: Kernel, store: Store, shared_bytes: int = 0) -> int:
    if kernel.many is None and not (store.device.is_card and kernel.one):
        return 1
    fitting = store.device.task_bytes // max(1, kernel.bytes - shared_bytes)
    return max(1 if store.device.is_card else LEAST_CPU_BATCH, fitting)


class Trainer:
    def __init__(
        self,
        training: LocalTraining,
        minibatches: Minibatches,
        kernels: Kernels,
        store: Store,
        seed: int,
        graphs: bool,
    ) -> None:
        self._training, self._minibatches, self._kernels = training, minibatches, kernels
        self._store, self._seed = store, seed
        self._states = {state.name: store.state("node", state) for state in training.state}
        self._most_nodes = min(nodes_per_task(training.kernel, store), store.owners["node"])
        self._captures = captures_for(store.device, training.kernel, self._most_nodes, graphs)
        self._padded = self._purpose_of_padded_batches()
        self._steps_are_equal = len(set(minibatches.steps.tolist())) == 1

    def _purpose_of_padded_batches(self) -> Purpose | None:
        """The kernel that rows of weight 0 leave exact, if any. Short batches then split no wave."""
        size, short = self._minibatches.size, self._minibatches.short_sizes
        # Masking is slower than PyTorch's own BatchNorm, and pays only to keep a wave whole or in a graph.
        pays = self._training.kernel.many or self._store.device.is_card
        purposes: list[Purpose] = ["train", "train padded"] if pays else ["train"]
        if short and not self._kernels.loss.weighs_rows:
            purposes = ["train padded"] if self._training.loss_can_pad() else []
        for purpose in purposes:
            # A single row is a case of its own under BatchNorm.
            probes = dict.fromkeys([*short[:1], *short[-1:]])
            if all(self._kernels.pads_exactly(purpose, size, rows) for rows in probes):
                return purpose
        return None

    def work(self, trainings: Trainings) -> Work:
        store, count = self._store, len(trainings.outs)
        # The nodes of a task that still have steps to take are then its first rows.
        longest_first = np.argsort(-self._minibatches.steps[trainings.nodes], kind="stable")
        trainings = Trainings._make([each[longest_first] for each in trainings])
        rows = self._minibatches.stacked(trainings.nodes, trainings.counts)
        sizes = np.count_nonzero(rows != NO_ROW, axis=2)
        everyone = np.arange(count)
        return Work(
            trainings.levels,
            kinds=2 * self._kinds(sizes) + (trainings.corrections != NONE),
            costs=np.ones(count, np.int64),
            budget=self._most_nodes,
            reads=[(everyone, trainings.starts), (everyone, trainings.corrections)],
            writes=[(store.models, trainings.outs), (store.models, trainings.gradients)],
            prepare=partial(self._prepare, trainings, rows, sizes),
            scope="node",
            owners=trainings.nodes,
        )

    def _kinds(self, sizes: Integers) -> Integers:
        """From the sizes of each training's batches. Only trainings of one kind share a task."""
        if self._padded is None:
            return np.asarray(np.unique(sizes, axis=0, return_inverse=True)[1]).ravel()
        if self._padded == "train" or self._training.kernel.many:
            return np.zeros(len(sizes), np.int64)
        # Nodes that are not batched gain nothing from a neighbour's masks.
        return np.array(((sizes > 0) & (sizes < self._minibatches.size)).any(1), np.int64)

    def _prepare(
        self,
        trainings: Trainings,
        rows: NDArray[np.int32],
        sizes: Integers,
        order: Integers,
        _: Integers,
        rows_of: RowsOf,
    ) -> Callable[[slice], None]:
        store, device, models = self._store, self._store.device, self._store.models
        trainings, sizes = Trainings._make([each[order] for each in trainings]), sizes[order]
        steps = self._minibatches.steps[trainings.nodes]
        arrays = {
            "rows": rows[order],
            "keys": noise_keys(self._seed, "noise", trainings.nodes, trainings.counts),
            "rates": trainings.rates.astype(np.float32)[:, None],
            "steps": steps.astype(np.float32),
            "earlier steps": (trainings.counts * steps).astype(np.float32),
        }
        if trainings.flips_labels.any():
            arrays["flips"] = trainings.flips_labels.astype(bool)
        columns = {name: Column(array, device) for name, array in arrays.items()}
        nodes, corrected = Column(trainings.nodes, device), trainings.corrections != NONE
        starts, outs = (Column(rows_of(ids), device) for ids in (trainings.starts, trainings.outs))
        if corrected.any():
            corrections, means = (
                Column(rows_of(ids), device) for ids in (trainings.corrections, trainings.gradients)
            )
        names = list(zip(trainings.nodes.tolist(), trainings.counts.tolist(), strict=True))

        def run(span: slice) -> None:
            owners, targets = nodes.rows(span), outs.rows(span)
            given = {MODEL: models.values.take(starts.rows(span), store.layout.length)}
            if models.values.lends(targets):
                models.values.put(targets, given[MODEL])
                given[MODEL] = models.values.take(targets, store.layout.length)
            given |= {name: matrix.take(owners) for name, matrix in self._states.items()}
            given |= {name: column[span] for name, column in columns.items()}
            if corrected[span.start]:
                given[CORRECTION] = models.values.take(corrections.rows(span), store.layout.length)

            batching = self._batching(sizes[span, : steps[span.start]])
            if len(batching.sizes) < rows.shape[1]:
                given["rows"] = given["rows"][:, : len(batching.sizes)].contiguous()
            if self._captures is not None and self._can_capture(batching, len(names[span])):
                results = self._captures.call(batching, partial(self._training, batching), given)
            else:
                results = self._training(batching, given, names[span])

            models.put(targets, results[MODEL])
            for name, matrix in self._states.items():
                matrix.put(owners, results[name])
            if MEAN_GRADIENT in results:
                models.put(means.rows(span), results[MEAN_GRADIENT])

        return run

    def _batching(self, sizes: Integers) -> Batching:
        if self._padded is None:
            return Batching("train", tuple(sizes[0].tolist()))
        full = self._minibatches.size
        # A user's loss is cheap to mask, so batched waves always do, which spares them a second capture.
        always = not self._kernels.loss.weighs_rows and self._training.kernel.many is not None
        needs_masks = self._padded != "train" and (always or sizes[sizes > 0].min() < full)
        widths = () if sizes[-1, -1] else tuple(np.count_nonzero(sizes, axis=0).tolist())
        return Batching(self._padded if needs_masks else "train", (full,) * sizes.shape[1], widths)

    def _can_capture(self, batching: Batching, nodes: int) -> bool:
        """Only full batches are, since a capture costs as much as many calls."""
        if set(batching.sizes) != {self._minibatches.size} or batching.widths or self._training.own:
            return False
        if len(batching.sizes) > MOST_CAPTURED_STEPS:
            return False
        traced = self._kernels.get(batching.purpose, self._minibatches.size).one is not None
        # On a CPU, a capture for each number of steps would cost more than they save.
        recurs = nodes == self._most_nodes and self._steps_are_equal
        return traced and (self._store.device.is_card or recurs)
