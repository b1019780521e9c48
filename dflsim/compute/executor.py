"""Runs windows of operations."""

from collections.abc import Sequence
from functools import partial

from dflsim.compute.learner import Learner
from dflsim.compute.mixing import run_mixes
from dflsim.compute.planning import Work, plan_tasks, task_bytes
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.operations import Apply, Initialize, Operations, Train


def execute(operations: Operations, store: Store, workers: Threads, learner: Learner | None) -> None:
    """Empties `operations`. With no learner, models start at zero and training leaves them as they are."""
    made = len(operations.initializations) + len(operations.mixes)
    made += sum(len(each.outputs) for each in operations.applications)
    store.reserve(made + sum(1 + (each.gradient is not None) for each in operations.trainings))
    while operations.initializations:
        workers.call(_initialize, store, learner, operations.initializations.pop())
    rows = task_bytes(store.device) // (4 * store.layout.length)
    works = [
        learner.work(operations.trainings)
        if learner
        else Work(operations.trainings, partial(_stand_still, store), 1),
        Work(operations.mixes, partial(run_mixes, store, operations.terms), max(1, rows // 4)),
        Work(operations.applications, partial(_apply, store), max(1, rows // 32)),
    ]
    workers.run(plan_tasks(works), learner.threads if learner else workers.threads)


def _initialize(store: Store, learner: Learner | None, initial: Initialize) -> None:
    zeros = store.matrix.new_zeros(store.layout.length)
    store.put(initial.out, learner.initial_model(initial.key) if learner else zeros)


def _stand_still(store: Store, trainings: Sequence[Train]) -> None:
    for training in trainings:
        for made in filter(None, (training.out, training.gradient)):
            store.put(made, store.vector(training.start))


def _apply(store: Store, applications: Sequence[Apply]) -> None:
    for each in applications:
        values = each.function(store.states[each.owner], *map(store.get, each.inputs))
        for version, value in zip(each.outputs, values, strict=True):
            store.put(version, value)
