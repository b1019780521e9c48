"""Running scenarios and loading results from Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dflsim.errors import InputError
from dflsim.learning.datasets import reading_once
from dflsim.results.run import RunResult
from dflsim.results.sweep import MANIFEST, SweepResult
from dflsim.runner.running import run_scenario
from dflsim.scenario.loading import Source, read_document
from dflsim.scenario.overrides import Overrides, parse_overrides
from dflsim.sweeps.plan import plan_sweep
from dflsim.sweeps.running import run_sweep

Folder = str | os.PathLike[str]


def run(
    scenario: Source,
    out: Folder | None = None,
    *,
    overrides: Overrides = (),
    train: bool = True,
    device: str = "auto",
    threads: int | None = None,
    callbacks: Sequence[Callable[..., Any]] = (),
) -> RunResult:
    """Runs a scenario: a path, a bundled name, a dict or a `Scenario`.

    With `out`, the results are also written there, and running again resumes them. `overrides` is a mapping
    of dotted keys to values, or a list of `key=value` texts. `train=False` simulates the network alone.
    """
    with reading_once():
        return run_scenario(
            read_document(scenario, overrides).single_run(),
            None if out is None else Path(out).expanduser(),
            train=train,
            device=device,
            threads=threads,
            callbacks=callbacks,
            keep_models=True,
        )


def sweep(
    scenario: Source,
    out: Folder | None = None,
    *,
    axes: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    exclude: Sequence[Mapping[str, Any]] | None = None,
    select: Mapping[str, Any] | None = None,
    overrides: Overrides = (),
    train: bool = True,
    device: str = "auto",
    workers: int | None = None,
    scheduler: Any = None,
    time_limit: float | None = None,
    callbacks: Sequence[Callable[..., Any]] = (),
) -> SweepResult:
    """Runs whatever `out` still lacks of a sweep, and writes its report. `out` defaults to runs/NAME.

    `axes`, `seeds`, `exclude` and `select` each replace that key of the scenario's `sweep` section.
    `workers` counts local processes, and 0 runs in this one. `scheduler` is a Dask address or client.
    A run that takes more than `time_limit` seconds is stopped and counts as failed.
    """
    given = {"axes": axes, "seeds": seeds, "exclude": exclude, "select": select}
    settings = parse_overrides({f"sweep.{key}": value for key, value in given.items() if value is not None})
    document = read_document(scenario, overrides)
    return run_sweep(
        plan_sweep(replace(document, overrides=[*document.overrides, *settings]), train),
        Path("runs", document.name) if out is None else Path(out).expanduser(),
        train=train,
        device=device,
        workers=workers,
        scheduler=scheduler,
        time_limit=time_limit,
        callbacks=callbacks,
    )


def load(folder: Folder) -> RunResult | SweepResult:
    """The results in a run's or a sweep's folder. The warnings that are stored with them are given again."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    result = SweepResult.load(folder) if (folder / MANIFEST).exists() else RunResult.load(folder)
    result.show_warnings()
    return result
