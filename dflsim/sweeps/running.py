"""Carries a sweep out: finds what its folder lacks, runs that, and keeps runs.csv up to date."""

import functools
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dflsim.config.fingerprints import file_digest
from dflsim.errors import InputError, ScenarioWarning
from dflsim.results.files import locked, read_json, write_atomically
from dflsim.results.run import SUMMARY
from dflsim.results.sweep import MANIFEST, TABLE, SweepResult
from dflsim.runner.finding import RunFolders
from dflsim.runner.folder import IDENTITY
from dflsim.runner.running import resolve_device
from dflsim.scenario.identity import differences, identity
from dflsim.sweeps.cluster import cluster_device, connected, run_on_cluster
from dflsim.sweeps.jobs import Job
from dflsim.sweeps.local import run_here, run_in_workers
from dflsim.sweeps.plan import Plan
from dflsim.sweeps.table import runs_table
from dflsim.sweeps.worker import Outcome

FINISHED = ("complete", "diverged")
SAVE_SECONDS = 5


def run_sweep(
    plan: Plan,
    folder: Path,
    *,
    train: bool = True,
    device: str = "auto",
    workers: int | None = None,
    scheduler: Any = None,
    callbacks: Sequence[Callable[..., Any]] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> SweepResult:
    """`progress` is told how many of the missing runs are done. `workers=0` runs them in this process."""
    if workers is not None and (workers < 0 or scheduler is not None):
        raise InputError("workers is a count of local processes, 0 or more, and does not go with a scheduler")
    _refuse_other_contents(folder)
    with nullcontext() if scheduler is None else connected(scheduler) as client:
        device = cluster_device(client, device) if client else resolve_device(device)
        with locked(folder):
            ledger = _Ledger(plan, folder, _jobs(plan, folder.resolve(), device, train, callbacks), progress)
            missing = ledger.missing
            for cell, job in zip(plan.cells, ledger.jobs, strict=True):
                if not client and job in missing and (shortage := cell.estimate.shortage(device)):
                    raise InputError(f"{shortage} (in the cell {cell.title})")
            ledger.warn_of_replaced_runs()
            ledger.save()
            progress(0, len(missing))
            try:
                if missing and client:
                    run_on_cluster(list(missing), client, ledger.finished)
                elif workers == 0:
                    run_here(list(missing), ledger.finished)
                elif missing:
                    run_in_workers(list(missing), workers, ledger.finished)
            finally:
                ledger.reread_unfinished()
                ledger.save()
            from dflsim.report import write_report

            write_report(folder)
    return SweepResult.load(folder)


def _refuse_other_contents(folder: Path) -> None:
    in_the_way = [name for name in (IDENTITY, TABLE, "report.html") if (folder / name).exists()]
    if in_the_way and not (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds {in_the_way[0]} but no sweep; choose another folder")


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


def _stored(job: Job) -> dict[str, Any]:
    path = job.folder / SUMMARY
    summary = read_json(path) if path.exists() else {}
    return {"status": "pending", **summary, "folder": f"runs/{job.folder.name}"}


class _Ledger:
    """What each job has come to so far."""

    def __init__(
        self, plan: Plan, folder: Path, jobs: list[Job], progress: Callable[[int, int], None]
    ) -> None:
        self.plan, self.folder, self.jobs, self.progress = plan, folder, jobs, progress
        self.records = {job: _stored(job) for job in jobs}
        self.missing = {job: None for job in jobs if self.records[job]["status"] not in FINISHED}.keys()
        self.done = 0
        self.saved_at = 0.0

    def finished(self, job: Job, outcome: Outcome) -> None:
        self.records[job] = _stored(job)
        log = job.folder.with_name(f"{job.folder.name}.error.txt")
        log.unlink(missing_ok=True)
        if outcome.error:
            self.records[job] = {
                "status": "failed",
                "error": outcome.error,
                "folder": self.records[job]["folder"],
            }
            log.parent.mkdir(exist_ok=True)
            write_atomically(log, (outcome.details or outcome.error).encode(errors="replace"))
        for message in outcome.warnings:
            warnings.warn(message, ScenarioWarning, stacklevel=1)
        self.done += 1
        self.progress(self.done, len(self.missing))
        if time.monotonic() > self.saved_at + SAVE_SECONDS:
            self.save()

    def reread_unfinished(self) -> None:
        self.records |= {job: _stored(job) for job in self.missing if self.records[job]["status"] != "failed"}

    def save(self) -> None:
        runs = runs_table(self.plan, [self.records[job] for job in self.jobs])
        SweepResult(self.folder, runs, self.plan.axes, self.plan.tuned).save()
        self.saved_at = time.monotonic()

    def warn_of_replaced_runs(self) -> None:
        """Says so when runs that the table holds are about to leave it, and why."""
        if not (self.folder / TABLE).exists():
            return
        before = SweepResult.load(self.folder).runs
        current = [record["folder"] for record in self.records.values()]
        dropped = before[before["status"].isin(FINISHED) & ~before["folder"].isin(current)]["folder"].unique()
        if not len(dropped):
            return
        reason = ""
        if self.missing and (stored := self.folder / dropped[0] / IDENTITY).exists():
            old = read_json(stored)
            changes = min((differences(old, job.identity) for job in self.missing), key=len)
            reason = f" ({'; '.join(changes)})"
        message = (
            f"{len(dropped)} earlier runs are no longer part of this sweep{reason}; their folders are kept"
        )
        warnings.warn(message, ScenarioWarning, stacklevel=1)
