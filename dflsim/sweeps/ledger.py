"""What each of a sweep's jobs has come to so far, which runs.csv and the terminal are kept in step with."""

import time
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.results.files import Damaged, locked, set_aside, write_atomically
from dflsim.results.run import read_summary
from dflsim.results.selection import FINISHED
from dflsim.results.sweep import SweepResult
from dflsim.results.warning_log import notify
from dflsim.runner.folder import IDENTITY, RESULT_FILES, results_so_far, stored_identity
from dflsim.scenario.identity import differences
from dflsim.sweeps.jobs import Job
from dflsim.sweeps.plan import Plan
from dflsim.sweeps.table import runs_table
from dflsim.sweeps.worker import Outcome

Progress = Callable[[int, int, Sequence[str]], None]
"""It is told how many of the missing runs are done, of how many, and the titles of those under way."""

POLL_SECONDS = 0.5

FREE_SAVE_SECONDS, MOST_SAVE_SHARE = 2.0, 0.05
"""The table is saved at every change, until that has taken this long and this share of the sweep's time."""


class Ledger:
    def __init__(self, plan: Plan, folder: Path, jobs: list[Job], progress: Progress) -> None:
        self._plan, self._folder, self._jobs, self._progress = plan, folder, jobs, progress
        self._titles = {job: cell.title for job, cell in zip(jobs[::-1], plan.cells[::-1], strict=True)}
        self._records = {job: _record(job, _sound_summary(job)) for job in dict.fromkeys(jobs)}
        self.missing = [job for job, record in self._records.items() if record["status"] not in FINISHED]
        self._running: list[Job] = []
        self._done, self._unsaved = 0, True
        self._began, self._save_seconds = time.monotonic(), 0.0
        for record in self._records.values():
            self._require_score(record)

    def under_way(self, jobs: Collection[Job]) -> None:
        """Is called when the runs under way change, and every POLL_SECONDS while workers have them."""
        self._unsaved |= list(jobs) != self._running
        self._running = list(jobs)
        self._progress(self._done, len(self.missing), [self._titles[job] for job in jobs])
        allowance = FREE_SAVE_SECONDS + MOST_SAVE_SHARE * (time.monotonic() - self._began)
        if self._unsaved and self._save_seconds < allowance:
            self.save()

    def finished(self, job: Job, outcome: Outcome) -> None:
        log = job.folder.with_name(f"{job.folder.name}.error.txt")
        log.unlink(missing_ok=True)
        if outcome.error:
            self._records[job] = _record(job, {"status": "failed", "error": outcome.error})
            log.parent.mkdir(exist_ok=True)
            write_atomically(log, (outcome.details or outcome.error).encode(errors="replace"))
        else:
            self._records[job] = _record(job, read_summary(job.folder))
        for message in outcome.warnings:
            warnings.warn(message, ScenarioWarning, stacklevel=1)
        self._done += 1
        self._unsaved = True
        self._require_score(self._records[job])

    def _require_score(self, record: dict[str, Any]) -> None:
        """Stops at the first run that shows that `select` has nothing to go by."""
        by = self._plan.criterion.by
        if by is not None and record["status"] == "complete" and by not in record:
            known = [name for name, value in record.items() if name.startswith("val_") and value is not None]
            hint = f"; {suggestion(by, known)}" if known else ""
            raise InputError(f"sweep.select.by: the runs have no {by}{hint}")

    def close(self) -> None:
        """Takes in what the runs that were under way have left."""
        for job in self.missing:
            if self._records[job]["status"] not in (*FINISHED, "failed"):
                with suppress(Damaged):
                    self._records[job] = _record(job, read_summary(job.folder))
        self._running = []
        self.save()

    def save(self) -> None:
        began, plan = time.monotonic(), self._plan
        records = self._records | {job: _record(job, {"status": "running"}) for job in self._running}
        runs = runs_table(plan, [records[job] for job in self._jobs])
        SweepResult(self._folder, runs, plan.axes, plan.tuned, plan.criterion).save()
        self._unsaved = False
        self._save_seconds += time.monotonic() - began

    def warn_of_replaced_runs(self, before: SweepResult) -> None:
        """Says so when runs that the table holds are about to leave it, and why."""
        runs, current = before.runs, [record["folder"] for record in self._records.values()]
        dropped = runs[runs["status"].isin(FINISHED) & ~runs["folder"].isin(current)]["folder"].unique()
        if not len(dropped):
            return
        reason = ""
        if self.missing:
            with suppress(Damaged):
                old = stored_identity(self._folder / dropped[0])
                changes = min((differences(old, job.identity) for job in self.missing), key=len)
                reason = f" ({'; '.join(changes)})" if changes else ""
        notify(
            f"{len(dropped)} earlier runs are no longer part of this sweep{reason}; their folders are kept"
        )


def _record(job: Job, summary: dict[str, Any] | None) -> dict[str, Any]:
    return {"status": "pending", **(summary or {}), "folder": f"runs/{job.folder.name}"}


def _sound_summary(job: Job) -> dict[str, Any] | None:
    """None if the run has no results to go by, in which case its folder is made ready for it."""
    if not any((job.folder / name).exists() for name in (IDENTITY, *RESULT_FILES)):
        return None
    try:
        stored_identity(job.folder)
    except Damaged as damage:
        # The folder's name tells whose it is, but nothing tells what its files were made from.
        notify(f"{damage}, so the run is made again")
        with locked(job.folder):
            for name in (*RESULT_FILES, IDENTITY):
                set_aside(job.folder / name)
        return None
    return results_so_far(job.folder, job.identity)
