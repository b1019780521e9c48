"""runs.csv: what each cell came to."""

import math
from typing import Any

import pandas as pd

from dflsim.results.run import versions_text
from dflsim.results.selection import choices
from dflsim.sweeps.plan import Plan


def runs_table(plan: Plan, records: list[dict[str, Any]]) -> pd.DataFrame:
    """`records` has each cell's `folder`, `status` and `error`, and its summary if it has one."""
    blank = {axis: "" if isinstance(labels[0], str) else math.nan for axis, labels in plan.axes.items()}
    rows = []
    for cell, record in zip(plan.cells, records, strict=True):
        row = blank | cell.labels | {"seed": cell.scenario.seed}
        row |= {"status": record["status"], "error": record.get("error", ""), "folder": record["folder"]}
        row |= {"selected": True, "provisional": False, "versions": versions_text(record)}
        figures = {
            key: math.nan if value is None else value for key, value in record.items() if key not in row
        }
        rows.append(row | {key: each for key, each in figures.items() if not isinstance(each, dict | list)})
    runs = pd.DataFrame(rows).drop(columns="format", errors="ignore")
    runs[["selected", "provisional"]] = choices(runs, list(plan.axes), plan.tuned, plan.criterion)
    return runs
