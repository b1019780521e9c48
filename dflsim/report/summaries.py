"""The tables of a report."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from dflsim.report.facets import shortfall
from dflsim.report.names import Notation, NothingToPlot, unknown
from dflsim.report.statistics import LEVEL, mean_over_seeds, paired_difference
from dflsim.report.study import Study, blank, finals
from dflsim.report.tables import Cell, Column, Table
from dflsim.results.run import RunResult
from dflsim.results.sweep import SweepResult

TARGETS = ("time_to_target", "rounds_to_target", "bytes_to_target")
LEADING = (
    *("accuracy", "loss", "auc", "bias", "consensus_distance", "chunk_aoi", "network_aoi"),
    *("bytes_sent", *TARGETS),
)
BOOKKEEPING = ("seed", "time", "round", "activations", "parameters", "wall_seconds")
MOST_LINKS = 10
MOST_PAIRS = 5000


def figures_of(study: Study) -> list[str]:
    """Each figure that some run knows, users' own included."""
    columns = dict.fromkeys([*LEADING, *study.runs.select_dtypes("number")])
    return [name for name in columns if study.knows(name) and name not in (*BOOKKEEPING, *study.axes)]


def _labels(study: Study, runs: pd.DataFrame, axes: list[str]) -> dict[str, Any]:
    return {axis: study.label(axis, runs[axis].iloc[0]) for axis in axes}


def _choice(study: Study, *groups: pd.DataFrame) -> dict[str, str]:
    """A column that marks the rows that rest on an unfinished choice, if the study has such a choice."""
    if not study.is_provisional(study.runs):
        return {}
    return {"choice by select": "provisional" if any(map(study.is_provisional, groups)) else "final"}


def _cells(study: Study) -> list[pd.DataFrame]:
    if not study.axes:
        return [study.runs]
    return [runs for _, runs in study.runs.groupby(list(study.axes), dropna=False, sort=False)]


def means(study: Study) -> pd.DataFrame:
    """A row for each combination of the axes."""
    rows, figures = [], figures_of(study)
    for runs in _cells(study):
        complete = int((runs["status"] == "complete").sum())
        row = _labels(study, runs, list(study.axes))
        row |= _choice(study, runs) | {"complete runs": complete, "other runs": shortfall(runs, complete)}
        if TARGETS[0] in runs:
            row["reached target"] = len(finals(runs, TARGETS[0]))
        for figure in figures:
            mean = mean_over_seeds(finals(runs, figure))
            row |= {figure: mean.value, f"{figure} ±": mean.margin}
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table.notna() & (table != "")).any()]


def differences(study: Study, metric: str | None = None) -> pd.DataFrame:
    """Every pair of methods in every setting, or each method and the first where that would be too many."""
    metric, rows, settings = metric or study.headline, [], study.settings()
    if not study.knows(metric):
        raise NothingToPlot(unknown(metric))
    few = len(settings) * len(study.methods()) ** 2 / 2 <= MOST_PAIRS
    for setting in settings:
        cells = study.methods(setting.runs)
        values = {method: finals(runs, metric) for method, runs in cells.items()}
        applies = {axis: study.methods(setting.runs[~blank(setting.runs[axis])]) for axis in setting.labels}
        for base, method in combinations(cells, 2):
            if not few and base != next(iter(cells)):
                break
            mean = paired_difference(values[method], values[base])
            labels = {
                axis: setting.labels[axis] if {base, method} & set(applies.get(axis, ())) else None
                for axis in study.conditions
            }
            rows.append(
                labels
                | _choice(study, cells[method], cells[base])
                | {"this method": method, "minus that": base, f"{metric} difference": mean.value}
                | {
                    f"{LEVEL:.0%} low": mean.value - mean.margin,
                    f"{LEVEL:.0%} high": mean.value + mean.margin,
                }
                | {"paired seeds": mean.seeds, "unpaired seeds": len(cells[method]) - mean.seeds}
            )
    if not rows:
        raise NothingToPlot("no two methods share a setting")
    return pd.DataFrame(rows).drop_duplicates()


def differences_table(study: Study, most_unsorted: int, metric: str | None = None) -> Table:
    frame, metric, names = differences(study, metric), metric or study.headline, study.names
    column, caption = f"{metric} difference", ""
    if len(frame) > most_unsorted:
        frame = frame.sort_values(column, key=abs, ascending=False, kind="stable")
        caption = "The largest differences come first."
    rows = []
    for row in frame.to_dict("records"):
        value, labels = row[column], [study.label(axis, row[axis]) for axis in study.conditions]
        mark = "‡" if row.get("choice by select") == "provisional" else ""
        seeds = row["paired seeds"]
        texts = [
            *("" if label is None else names.value(label) for label in labels),
            *(study.printed[row[side]] for side in ("this method", "minus that")),
            Notation.of(metric, value)(value, row[f"{LEVEL:.0%} high"] - value) + mark,
            f"{seeds} of {seeds + row['unpaired seeds']}",
        ]
        rows.append(list(map(Cell, texts)))
    if study.is_provisional(study.runs):
        caption += " ‡ rests on a provisional choice."
    stub = [*map(Column, map(names, study.conditions)), Column("This method"), Column("Minus that")]
    figures = [Column(names(metric).replace("(%)", "(points)"), True), Column("Paired seeds", True)]
    return Table(stub + figures, rows, frame, len(stub), caption.strip())


def nodes(run: RunResult) -> Table:
    frame = run.nodes.dropna(axis=1, how="all")
    for column in ("accuracy", "influence"):
        if column in frame:
            return Table.of(
                frame.sort_values(column, kind="stable"), caption=f"The lowest {column} is first."
            )
    return Table.of(frame)


def stalest_links(run: RunResult) -> Table:
    frame = run.links.dropna(axis=1, how="all")
    if "mean_aoi" not in frame:
        raise NothingToPlot(unknown("mean_aoi"))
    age = "chunk_aoi" if "chunk_aoi" in frame else "mean_aoi"
    stalest = frame.sort_values(age, ascending=False, kind="stable").head(MOST_LINKS)
    return Table.of(stalest, 2, f"The {len(stalest)} of {len(frame):,} links with the highest {age}.")


def chosen(sweep: SweepResult, study: Study) -> pd.DataFrame:
    """What `select` chose, and whether a better value may lie outside those that were tried."""
    rows, numeric = [], [axis for axis in study.tuned if not isinstance(study.axes[axis][0], str)]
    for runs in _cells(study):
        row = _labels(study, runs, list(study.axes))
        edges = [axis for axis in numeric if row[axis] in (min(study.axes[axis]), max(study.axes[axis]))]
        figure = sweep.criterion.for_runs(runs)[0]
        score = mean_over_seeds(finals(runs, figure)).value if figure in runs else np.nan
        rows.append(row | _choice(study, runs) | {figure: score, "at the edge of": ", ".join(edges)})
    return pd.DataFrame(rows)


def chosen_table(sweep: SweepResult, study: Study) -> Table:
    return Table.of(chosen(sweep, study), len(study.axes))


def unfinished(sweep: SweepResult) -> Table:
    """Those that only wait come last."""
    runs = sweep.runs[sweep.runs["status"] != "complete"]
    runs = runs.sort_values("status", key=lambda status: status == "pending", kind="stable")
    columns = [*sweep.axes, "seed", "status", *["selected"] * bool(sweep.tuned), "error", "folder"]
    return Table.of(runs[columns], len(sweep.axes) + 1)


def stored_warnings(sweep: SweepResult) -> pd.DataFrame:
    frame = pd.DataFrame({"runs": list(sweep.warnings.values()), "warning": list(sweep.warnings)})
    return frame.sort_values("runs", ascending=False, kind="stable")


def run_summary(run: RunResult) -> pd.DataFrame:
    """The figures that are known."""
    figures = {
        name: value
        for name, value in run.summary.items()
        if name not in ("format", "versions", "own_figures")
    }
    figures |= {f"{name} version": version for name, version in run.summary["versions"].items()}
    known = {name: value for name, value in figures.items() if value is not None}
    return pd.DataFrame({"figure": list(known), "value": pd.Series(list(known.values()), dtype=object)})
