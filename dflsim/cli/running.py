"""`dflsim run` and `dflsim sweep`."""

from pathlib import Path

import pandas as pd

from dflsim.cli.display import complain, progress_bar, show_table, shown
from dflsim.learning.datasets import reading_once
from dflsim.results.own_files import PAGE, ReportFiles
from dflsim.results.sweep import TABLE, SweepResult
from dflsim.runner.finding import RunFolders
from dflsim.runner.running import resolve_device, run_scenario
from dflsim.scenario.identity import identity
from dflsim.scenario.loading import read_document
from dflsim.sweeps.plan import plan_sweep
from dflsim.sweeps.running import run_sweep
lazy from dflsim.report import plot_run

HEADLINE = [
    "status",
    "accuracy",
    "val_accuracy",
    "own_accuracy",
    "loss",
    "train_loss",
    "consensus_distance",
    "chunk_aoi",
    "mean_aoi",
    "bias",
    "bytes_sent",
    "bytes_delivered",
    "activations",
    "wall_seconds",
]
MAX_LINES = 40


@reading_once()
def run_once(
    name: str, sets: list[str], out: Path | None, train: bool, device: str, threads: int | None
) -> None:
    document = read_document(name, sets)
    scenario, device = document.single_run(), resolve_device(device)
    out = out or RunFolders(Path("runs"), 8).folder_for(document.name, identity(scenario, device, train))
    with progress_bar() as progress:
        result = run_scenario(scenario, out, train=train, device=device, threads=threads, progress=progress)
    keys = [*HEADLINE[:2], *result.summary.get("own_figures", []), *HEADLINE[2:]]
    figures = {key: shown(result.summary.get(key), key) for key in keys}
    show_table(["", ""], [(key, text) for key, text in figures.items() if text])

    print(f"Results are in {out}, with a plot in {plot_run(result, out)}")


def list_runs(name: str, sets: list[str], train: bool) -> None:
    plan = plan_sweep(read_document(name, sets), train)
    rows = [
        [*(str(cell.labels.get(axis, "-")) for axis in plan.axes), cell.scenario.seed] for cell in plan.cells
    ]
    show_table([*plan.axes, "seed"], rows)
    print(f"{len(rows):,} runs")


def run_all(
    name: str,
    sets: list[str],
    out: Path | None,
    train: bool,
    device: str,
    workers: int | None,
    scheduler: str | None,
    time_limit: float | None,
) -> bool:
    """Whether no run failed."""
    document = read_document(name, sets)
    plan, out = plan_sweep(document, train), out or Path("runs", document.name)
    with progress_bar() as progress:
        result = run_sweep(
            plan,
            out,
            train=train,
            device=device,
            workers=workers,
            scheduler=scheduler,
            time_limit=time_limit,
            progress=progress,
        )
    _show_means(result)
    statuses = result.runs["status"]
    failed = result.runs[statuses == "failed"]
    for error, runs in list(failed.groupby("error", sort=False))[:MAX_LINES]:
        first = runs.index[0]
        more = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
        log = out / f"{runs['folder'][first]}.error.txt"
        complain("error", f"{plan.cells[first].title}{more} failed: {error} (see {log})")
    counts = ", ".join(f"{count} {status}" for status, count in statuses.value_counts().items())
    page = out / next(iter(ReportFiles(out).pages()), PAGE)
    print(f"Runs: {counts}. The table is {out / TABLE}, and the report is {page}")
    return failed.empty


def _show_means(result: SweepResult) -> None:
    """Each cell's mean over the seeds that completed, where that fits a screen."""
    runs, axes = result.runs[result.runs["selected"]], list(result.axes)
    complete = runs["status"] == "complete"
    learning = "accuracy" if "accuracy" in runs and runs["accuracy"].notna().any() else "loss"
    figures = runs.filter([learning, "chunk_aoi", "bias"]).dropna(axis=1, how="all").where(complete, axis=0)
    marks = {"seeds complete": "sum"} | ({"provisional": "any"} if runs["provisional"].any() else {})
    if axes:
        cells = pd.concat([runs[[*axes, "provisional"]], figures, complete.rename("seeds complete")], axis=1)
        means = cells.groupby(axes, dropna=False, sort=False).agg(dict.fromkeys(figures, "mean") | marks)
        if len(means) <= MAX_LINES:
            show_table([*axes, *figures, *marks], means.reset_index().itertuples(index=False))
