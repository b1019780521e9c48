"""Plans a window before it runs: which operations form each task, and which rows they read and write."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dflsim.compute.scheduler import Task
from dflsim.compute.store import Pool, Store
from dflsim.core.functions import Scope
from dflsim.core.window import NONE, Integers, Window

RowsOf = Callable[[Integers], Integers]
"""From the ids of versions to their rows."""


@dataclass
class Work:
    """A window's operations of one sort."""

    levels: Integers
    kinds: Integers
    """Only operations of one level and one kind share a task."""
    costs: Integers
    budget: int
    """A task takes operations until their costs reach this."""
    reads: list[tuple[Integers, Integers]]
    """Operations, and the id that each reads."""
    writes: list[tuple[Pool, Integers]]
    """For each output: its pool, and the id that each operation makes."""
    prepare: Callable[[Integers, Integers, RowsOf], Callable[[slice], None]]
    """Is given the order of the operations and where each task starts in it. Returns what runs a task."""
    scope: Scope | None = None
    owners: Integers | None = None
    """Whose state each operation changes, if any."""


def _batches(work: Work) -> tuple[Integers, Integers]:
    """The order of the operations, and where each task starts. Threads have no say, so results repeat."""
    order = np.lexsort((work.kinds, work.levels))
    levels, kinds, costs = work.levels[order], work.kinds[order], work.costs[order]
    new_wave = np.concatenate([[True], (levels[1:] != levels[:-1]) | (kinds[1:] != kinds[:-1])])
    before = np.cumsum(costs) - costs
    share = (before - before[new_wave][np.cumsum(new_wave) - 1]) // work.budget
    return order, np.flatnonzero(new_wave | (np.diff(share, prepend=0) != 0))


class Plan:
    """Task t waits for all tasks up to t - `lead`, so it can have the rows that they freed."""

    def __init__(self, window: Window, works: Sequence[Work], store: Store, lead: int) -> None:
        self._works, self._store, self._lead = works, store, lead
        stored = np.fromiter(store.places, np.int64, len(store.places))
        made = np.arange(window.made.start, window.made.stop)
        self._ids = np.concatenate([np.sort(stored[stored < window.made.start]), made])
        """All versions that the window may touch. Arrays over versions are in this order."""
        self._batches = [_batches(work) for work in works]
        levels = [
            work.levels[order[starts]] for work, (order, starts) in zip(works, self._batches, strict=True)
        ]
        self._count = sum(map(len, levels))
        positions = np.argsort(np.argsort(np.concatenate([[], *levels]), kind="stable"))
        self._positions = np.split(positions, np.cumsum([len(each) for each in levels]))
        """For each work, the position of each of its tasks among all."""
        self._tasks_of = []
        """For each work, the task of each of its operations."""
        for (order, starts), places in zip(self._batches, self._positions, strict=False):
            self._tasks_of.append(np.empty_like(order))
            self._tasks_of[-1][order] = places.repeat(np.diff(starts, append=len(order)))
        self._follow_versions()
        self._rows = self._allocate(np.isin(self._ids, window.live, assume_unique=True))

    def _follow_versions(self) -> None:
        """Finds the task that makes each version, and those that read it."""
        self._makers = np.full(len(self._ids), NONE)
        readers, read = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        self._made: list[tuple[Pool, Integers]] = []
        for work, tasks in zip(self._works, self._tasks_of, strict=True):
            for pool, ids in work.writes:
                made = self._ids.searchsorted(ids[ids != NONE])
                self._makers[made] = tasks[ids != NONE]
                self._made.append((pool, made))
            for operations, ids in work.reads:
                readers.append(tasks[operations[ids != NONE]])
                read.append(self._ids.searchsorted(ids[ids != NONE]))
        self._readers, self._read = np.concatenate(readers), np.concatenate(read)

    def _allocate(self, kept: NDArray[np.bool_]) -> Integers:
        """Gives each new version a row, and takes back those that are not `kept`. Returns all their rows."""
        last_use = self._makers.copy()
        np.maximum.at(last_use, self._read, self._readers)
        ids, places = self._ids.tolist(), self._store.places
        births: dict[int, list[tuple[Pool, int]]] = defaultdict(list)
        for pool, made in self._made:
            for task, version in zip(self._makers[made].tolist(), made.tolist(), strict=True):
                births[task].append((pool, version))
        deaths: dict[int, list[int]] = defaultdict(list)
        for version, task in zip(np.flatnonzero(~kept).tolist(), last_use[~kept].tolist(), strict=True):
            deaths[0 if task == NONE else task + self._lead].append(version)

        rows = [places[id][1] if id in places else NONE for id in ids]
        for task in range(self._count + self._lead):
            for version in deaths.get(task, ()):
                pool, row = places.pop(ids[version])
                pool.free.append(row)
            for pool, version in births.get(task, ()):
                rows[version] = row = pool.allocate()
                places[ids[version]] = pool, row
        return np.array(rows, np.int64)

    def _rows_of(self, ids: Integers) -> Integers:
        return self._rows[self._ids.searchsorted(ids)]

    def _dependencies(self) -> list[list[int]]:
        """For each task, those that make what it reads, and those that changed its owners' state last."""
        later, earlier = [self._readers], [self._makers[self._read]]
        for scope in {work.scope for work in self._works if work.scope}:
            pairs = zip(self._works, self._tasks_of, strict=True)
            keys = [work.owners * self._count + tasks for work, tasks in pairs if work.scope == scope]  # type: ignore[operator]
            owners, tasks = np.divmod(np.sort(np.concatenate(keys)), self._count)
            later.append(tasks[1:])
            earlier.append(np.where(owners[1:] == owners[:-1], tasks[:-1], NONE))
        waits, first = np.concatenate(later), np.concatenate(earlier)
        near = (first != NONE) & (first > waits - self._lead)
        waits, first = np.divmod(np.unique(waits[near] * self._count + first[near]), self._count)
        bounds, listed = waits.searchsorted(np.arange(self._count + 1)).tolist(), first.tolist()
        return [listed[begin:end] for begin, end in pairwise(bounds)]

    def tasks(self) -> list[Task]:
        runs: dict[int, Callable[[], None]] = {}
        for work, (order, starts), positions in zip(
            self._works, self._batches, self._positions, strict=False
        ):
            run, spans = work.prepare(order, starts, self._rows_of), pairwise([*starts.tolist(), len(order)])
            for position, span in zip(positions.tolist(), spans, strict=True):
                runs[position] = partial(run, slice(*span))
        return (
            [Task(runs[position], after) for position, after in enumerate(self._dependencies())]
            if runs
            else []
        )


def task_starts(starts: Integers, count: int) -> Integers:
    """For each of `count` operations in order, where its task starts."""
    return starts.repeat(np.diff(starts, append=count))
