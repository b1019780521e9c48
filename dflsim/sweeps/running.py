"""Carries a sweep out: finds what its folder lacks, runs that, and keeps runs.csv up to date."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dflsim.config.fingerprints import file_digest
from dflsim.errors import InputError
from dflsim.learning.datasets import reading_once
from dflsim.results.files import Damaged, locked, set_aside
from dflsim.results.own_files import PAGE, ReportFiles
from dflsim.results.sweep import MANIFEST, TABLE, SweepResult
from dflsim.results.warning_log import notify
from dflsim.runner.finding import RunFolders
from dflsim.runner.folder import IDENTITY
from dflsim.runner.running import resolve_device
from dflsim.scenario.identity import identity
from dflsim.sweeps.cluster import cluster_device, connected, run_on_cluster
from dflsim.sweeps.jobs import Job
from dflsim.sweeps.ledger import Ledger, Progress
from dflsim.sweeps.local import run_here, run_in_workers
from dflsim.sweeps.plan import Plan
lazy from dflsim import report


def run_sweep(
    plan: Plan,
    folder: Path,
    *,
    train: bool = True,
    device: str = "auto",
    workers: int | None = None,
    scheduler: Any = None,
    time_limit: float | None = None,
    callbacks: Sequence[Callable[..., Any]] = (),
    progress: Progress = lambda done, total, running: None,
) -> SweepResult:
    """`workers=0` runs the missing runs in this process. `time_limit` is in seconds, for each of them."""
    if workers is not None and (workers < 0 or scheduler is not None):
        raise InputError("workers is a count of local processes, 0 or more, and does not go with a scheduler")
    if time_limit is not None and not (isinstance(time_limit, int | float) and 0 < time_limit < math.inf):
        raise InputError(f"the time limit is a number of seconds above 0, not {time_limit!r}")
    if time_limit is not None and workers == 0:
        raise InputError("a time limit needs a worker process to stop, so it does not go with workers=0")
    _refuse_other_contents(folder)
    with nullcontext() if scheduler is None else connected(scheduler) as client:
        device = cluster_device(client, device) if client else resolve_device(device)
        with locked(folder):
            before = _earlier_table(folder)
            jobs = _jobs(plan, folder.resolve(), device, train, callbacks)
            ledger = Ledger(plan, folder, jobs, progress)
            missing = set(ledger.missing)
            for cell, job in zip(plan.cells, jobs, strict=True):
                if not client and job in missing and (shortage := cell.estimate.shortage(device)):
                    raise InputError(f"{shortage} (in the cell {cell.title})")
            if before is not None:
                ledger.warn_of_replaced_runs(before)
            ReportFiles(folder).withdraw()
            ledger.under_way([])
            try:
                if missing and client:
                    run_on_cluster(ledger, client, time_limit)
                elif workers == 0:
                    run_here(ledger)
                elif missing:
                    run_in_workers(ledger, workers, time_limit)
            finally:
                ledger.close()
            report.write_report(folder)
    result = SweepResult.load(folder)
    result.show_warnings()
    return result


def _refuse_other_contents(folder: Path) -> None:
    in_the_way = [name for name in (IDENTITY, TABLE, PAGE) if (folder / name).exists()]
    if in_the_way and not (folder / MANIFEST).exists() and not _holds_runs(folder):
        raise InputError(f"{folder} holds {in_the_way[0]} but no sweep; choose another folder")


def _holds_runs(folder: Path) -> bool:
    return any(folder.glob(f"runs/seed*/{IDENTITY}"))


def _earlier_table(folder: Path) -> SweepResult | None:
    """What the folder's table holds, if it has a sound one. The runs' folders can rebuild any other."""
    if not ((folder / MANIFEST).exists() or (folder / TABLE).exists()):
        return None
    try:
        return SweepResult.load_table(folder)
    except Damaged as damage:
        if folder / MANIFEST in damage.paths and not _holds_runs(folder):
            raise InputError(f"{folder} holds {MANIFEST} but no sweep; choose another folder") from None
        notify(f"{damage.paths[0]} is missing or damaged, so it is rebuilt from the runs")
        for path in (*damage.paths, folder / TABLE):
            set_aside(path)
        return None


@reading_once()
def _jobs(plan: Plan, folder: Path, device: str, train: bool, callbacks: Sequence[Any]) -> list[Job]:
    """A job for each cell; equal cells share one. Its folder follows from its identity, so is never stale."""
    hash_file = functools.cache(file_digest)
    distinct: dict[Path, Job] = {}
    folders = RunFolders(folder / "runs", 16)
    jobs = []
    for cell in plan.cells:
        planned = identity(cell.scenario, device, train, callbacks, hash_file)
        place = folders.folder_for(f"seed{cell.scenario.seed}", planned)
        job = Job(cell.scenario, planned, place, cell.estimate, callbacks)
        jobs.append(distinct.setdefault(place, job))
    return jobs
