"""Runs windows of operations."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.applying import applying_work
from dflsim.compute.checks import FirstCalls
from dflsim.compute.device import Column
from dflsim.compute.mixing import mixing_work
from dflsim.compute.plan import Plan, RowsOf, Work
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.window import Integers, Trainings, Window

LEAD_PER_THREAD = 8
"""How many tasks a thread may run ahead. More keeps threads busy, and less keeps fewer rows in use."""


class Executor:
    """With no `training`, models start at zero and training leaves them as they are."""

    def __init__(
        self,
        store: Store,
        threads: Threads,
        count: int,
        initial_model: Callable[[int], Tensor] | None = None,
        training: Callable[[Trainings], Work] | None = None,
    ) -> None:
        """`count` is how many of the threads may be used."""
        self._store, self._threads, self._count = store, threads, count
        self._initial_model = initial_model or (lambda _: torch.zeros(()))
        self._training = training or self._standing_still
        self.first_calls = FirstCalls() if store.device.is_card else None

    def run(self, window: Window) -> None:
        store, lead = self._store, 1 if self._count == 1 else LEAD_PER_THREAD * self._count
        for id, key in window.initializations:
            store.add(id, store.models.form).values.copy_(self._threads.call(self._initial_model, key))
        works = [self._training(window.trainings)] if len(window.trainings.outs) else []
        if len(window.mixes.outs):
            works.append(mixing_work(window.mixes, store))
        works += [applying_work(calls, store, self.first_calls) for calls in window.calls]
        self._threads.run(Plan(window, works, store, lead).tasks(), self._count, lead)

    def _standing_still(self, trainings: Trainings) -> Work:
        store, count = self._store, len(trainings.outs)
        outputs = trainings.outs, *([trainings.gradients] if (trainings.gradients >= 0).all() else [])

        def prepare(order: Integers, _: Integers, rows_of: RowsOf) -> Callable[[slice], None]:
            starts, *outs = (
                Column(rows_of(ids[order]), store.device) for ids in (trainings.starts, *outputs)
            )

            def run(span: slice) -> None:
                for out in outs:
                    store.models.put(out.rows(span), store.models.take(starts.rows(span)))

            return run

        return Work(
            trainings.levels,
            kinds=np.zeros(count, np.int64),
            costs=np.full(count, 8 * store.layout.length),
            budget=store.device.task_bytes,
            reads=[(np.arange(count), trainings.starts)],
            writes=[(store.models, ids) for ids in outputs],
            prepare=prepare,
        )
