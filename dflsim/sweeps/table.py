"""runs.csv: what each cell came to, and which of them `select` picks."""

import math
from typing import Any

import pandas as pd

from dflsim.sweeps.plan import Plan


def runs_table(plan: Plan, records: list[dict[str, Any]]) -> pd.DataFrame:
    """`records` has each cell's `folder`, `status` and `error`, and its summary if it has one."""
    blank = {axis: "" if isinstance(labels[0], str) else math.nan for axis, labels in plan.axes.items()}
    rows = []
    for cell, record in zip(plan.cells, records, strict=True):
        row = blank | cell.labels | {"seed": cell.scenario.seed}
        row |= {"status": record["status"], "error": record.get("error", ""), "folder": record["folder"]}
        row |= {"selected": True}
        figures = {
            key: math.nan if value is None else value for key, value in record.items() if key not in row
        }
        rows.append(row | {key: each for key, each in figures.items() if not isinstance(each, dict | list)})
    runs = pd.DataFrame(rows).drop(columns="format", errors="ignore")
    if plan.tuned:
        runs["selected"] = selected(runs, list(plan.axes), plan.tuned)
    return runs


def selected(runs: pd.DataFrame, axes: list[str], tuned: list[str]) -> pd.Series:
    """Marks the best setting of the tuned axes within each combination of the others.

    A setting that completes under more seeds beats one with a higher mean over fewer; the first wins a tie.
    """
    score = runs.reindex(columns=["val_accuracy"])["val_accuracy"].where(runs["status"] == "complete")
    setting = _groups(runs, axes)
    ranking = pd.DataFrame(
        {
            "group": _groups(runs, [axis for axis in axes if axis not in tuned]),
            "setting": setting,
            "seeds": score.groupby(setting).transform("count"),
            "mean": score.groupby(setting).transform("mean"),
        }
    ).sort_values(["seeds", "mean", "setting"], ascending=[False, False, True])
    return setting.isin(ranking.drop_duplicates("group")["setting"])


def _groups(runs: pd.DataFrame, axes: list[str]) -> pd.Series:
    return runs.groupby(axes, dropna=False, sort=False).ngroup() if axes else pd.Series(0, runs.index)
