"""Runs tasks on a thread per core, each as soon as the tasks before it are done."""

import heapq
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch


@dataclass(slots=True)
class Task:
    run: Callable[[], Any]
    after: Iterable[int] = ()
    """Positions of earlier tasks, without repeats."""


def _prepare_thread() -> None:
    # One torch thread per task keeps sums in one order, whatever the number of cores.
    torch.set_num_threads(1)
    # Denormals make Adam many times slower. This is a setting of the calling thread.
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(False)


class Threads:
    """All arithmetic happens on these threads, so results do not depend on how many there are."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "dflsim", _prepare_thread)

    def __enter__(self) -> Self:
        # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each afresh.
        np.empty(31 * 2**20, np.uint8)
        self._torch_threads = torch.get_num_threads()
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._torch_threads)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
        results: list[Any] = [None] * len(items)

        def task(position: int) -> Task:
            return Task(lambda: results.__setitem__(position, function(items[position])))

        self.run([task(position) for position in range(len(items))], threads, len(items))
        return results

    def run(self, tasks: list[Task], threads: int, lead: int) -> None:
        """A task also waits for all those that are `lead` or more places before it."""
        schedule = _Schedule(tasks, lead)
        try:
            for future in [self._pool.submit(schedule.work) for _ in range(min(threads, self.threads))]:
                future.result()
        finally:
            schedule.abandon()


class _Schedule:
    def __init__(self, tasks: list[Task], lead: int) -> None:
        self._pending = {position: task.run for position, task in enumerate(tasks)}
        self._followers: list[list[int]] = [[] for _ in tasks]
        self._waits = [int(position >= lead) for position in range(len(tasks))]
        self._lead, self._done, self._oldest = lead, [False] * (len(tasks) + 1), 0
        for position, task in enumerate(tasks):
            for earlier in task.after:
                self._followers[earlier].append(position)
                self._waits[position] += 1
        self._ready = [position for position, waits in enumerate(self._waits) if not waits]
        self._changed = threading.Condition()

    def abandon(self) -> None:
        with self._changed:
            self._pending.clear()
            self._changed.notify_all()

    def work(self) -> None:
        try:
            done = None
            while (started := self._next(done)) is not None:
                done = started[0]
                started[1]()
        finally:
            # Either every task has been started, or one has failed and the others must not wait for it.
            self.abandon()

    def _freed_by(self, done: int) -> list[int]:
        """The tasks that have one thing less to wait for."""
        self._done[done], oldest = True, self._oldest
        while self._done[self._oldest]:
            self._oldest += 1
        in_reach = range(oldest + self._lead, min(self._oldest + self._lead, len(self._waits)))
        return [*self._followers[done], *in_reach]

    def _next(self, done: int | None) -> tuple[int, Callable[[], Any]] | None:
        with self._changed:
            # A thread goes on with a task that its last one has freed, whose inputs are still in its cache.
            position = None
            for follower in () if done is None else self._freed_by(done):
                self._waits[follower] -= 1
                if not self._waits[follower] and position is None:
                    position = follower
                elif not self._waits[follower]:
                    heapq.heappush(self._ready, follower)
                    self._changed.notify()
            while position is None and self._pending and not self._ready:
                self._changed.wait()
            if not self._pending:
                return None
            if position is None:
                position = heapq.heappop(self._ready)
            return position, self._pending.pop(position)
