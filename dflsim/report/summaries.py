"""The tables of a report."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from dflsim.report.facets import shortfall
from dflsim.report.statistics import LEVEL, mean_over_seeds, paired_difference
from dflsim.report.study import Study, blank, finals
from dflsim.report.style import NothingToPlot, unknown
from dflsim.results.run import RunResult
from dflsim.results.sweep import SweepResult

TARGETS = ("time_to_target", "rounds_to_target", "bytes_to_target")
FIGURES = ("accuracy", "loss", "auc", "bias", "consensus_distance", "chunk_aoi", "bytes_sent", *TARGETS)
MOST_PAIRS = 5000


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
    rows, figures = [], list(filter(study.knows, FIGURES))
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


def differences(study: Study) -> pd.DataFrame:
    """Every pair of methods in every setting, or each method and the first where that would be too many."""
    metric, rows, settings = study.headline, [], study.settings()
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


def unfinished(sweep: SweepResult) -> pd.DataFrame:
    runs = sweep.runs[sweep.runs["status"] != "complete"]
    return runs[[*sweep.axes, "seed", "status", *["selected"] * bool(sweep.tuned), "error", "folder"]]


def stored_warnings(sweep: SweepResult) -> pd.DataFrame:
    return pd.DataFrame({"runs": list(sweep.warnings.values()), "warning": list(sweep.warnings)})


def run_summary(run: RunResult) -> pd.DataFrame:
    """The figures that are known."""
    figures = {name: value for name, value in run.summary.items() if name not in ("format", "versions")}
    figures |= {f"{name} version": version for name, version in run.summary["versions"].items()}
    known = {name: value for name, value in figures.items() if value is not None}
    return pd.DataFrame({"figure": list(known), "value": pd.Series(list(known.values()), dtype=object)})
