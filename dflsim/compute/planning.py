"""Turns a window of operations into tasks: batches of like operations, and what each must wait for."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from dflsim.compute.scheduler import Task
from dflsim.core.operations import Apply, Mix, Owner, Train, Version

CPU_TASK_BYTES = 2**23
CUDA_TASK_SHARE = 1 / 8


def task_bytes(device: torch.device) -> int:
    """Waves are split into tasks of this size: about a CPU's cache, or a share of the card's memory."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory * CUDA_TASK_SHARE)
    return CPU_TASK_BYTES


@dataclass(frozen=True)
class Work:
    """The operations of one sort, and how to run them."""

    operations: list[Any]
    run: Callable[[Sequence[Any]], None]
    batch: int
    """The most that go into one task."""
    key: Callable[[Any], Hashable] = lambda _: None
    """Only those with equal keys share a task."""


def _level(operation: Train | Mix | Apply) -> int:
    return operation.level if isinstance(operation, Apply) else operation.out.level


def _footprint(
    batch: Sequence[Any],
) -> tuple[Iterable[Version | None], Iterable[Version | None], list[Owner]]:
    """What a batch reads, what it makes, and whose state it changes."""
    reads: list[Version | None]
    if isinstance(batch[0], Train):
        reads = [version for each in batch for version in (each.start, each.correction)]
        return reads, [v for each in batch for v in (each.out, each.gradient)], [each.node for each in batch]
    if isinstance(batch[0], Mix):
        parts = [part for mix in batch for part in mix.parts]
        reads = (
            [part.model for part in parts] + [part.fill for part in parts] + [mix.statistics for mix in batch]
        )
        return reads, [mix.out for mix in batch], []
    reads = [version for each in batch for version in each.inputs]
    return reads, [version for each in batch for version in each.outputs], [each.owner for each in batch]


def plan_tasks(works: Sequence[Work]) -> list[Task]:
    """Batches follow from the operations alone, never from the number of threads. Empties the works."""
    groups: dict[tuple[int, int, Hashable], list[Any]] = defaultdict(list)
    for sort, work in enumerate(works):
        for operation in work.operations:
            groups[_level(operation), sort, work.key(operation) if work.batch > 1 else None].append(operation)
        work.operations.clear()

    tasks: list[Task] = []
    makers: dict[Version | Owner | None, int] = {}
    for (_, sort, _), group in sorted(groups.items(), key=lambda item: item[0][:2]):
        for first in range(0, len(group), works[sort].batch):
            batch = group[first : first + works[sort].batch]
            reads, writes, owners = _footprint(batch)
            after = {*map(makers.get, reads), *map(makers.get, owners)}
            makers.update(dict.fromkeys([*filter(None, writes), *owners], len(tasks)))
            tasks.append(Task(partial(works[sort].run, batch), [each for each in after if each is not None]))
    return tasks
