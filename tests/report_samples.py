"""Sweeps with made-up figures, so that tests know what each plot should show."""

from itertools import product

import numpy as np
import pandas as pd

from dflsim.results.sweep import SweepResult


def made_up_sweep(folder, axes, seeds, figures, tuned=()):
    """`figures(*labels, seed)` gives a row's figures, and may replace its labels and status."""
    rows = []
    for seed, *labels in product(seeds, *axes.values()):
        row = dict(zip(axes, labels, strict=True)) | {"seed": seed, "status": "complete", "error": ""}
        row |= {"folder": f"runs/{len(rows)}", "selected": True, "provisional": False, "versions": ""}
        rows.append(row | figures(*labels, seed))
    runs = pd.DataFrame(rows).drop_duplicates([*axes, "seed"])
    for row in runs.itertuples():
        (folder / row.folder).mkdir(parents=True)
        curve = {"time": [0, 10], "accuracy": np.array([0, 1]) * getattr(row, "accuracy", np.nan)}
        pd.DataFrame(curve).to_csv(folder / row.folder / "metrics.csv", index=False)
    return SweepResult(folder, runs, axes, list(tuned))


def means_in(axes, across=False):
    """Each method's points in a panel, as (mean, low, high)."""
    found = {}
    for bars in axes.containers:
        mean = bars.lines[0].get_xydata()[0, 0 if across else 1]
        ends = bars.lines[2][0].get_segments()[0]
        interval = ends[:, 0 if across else 1] if len(ends) else (np.nan, np.nan)
        found.setdefault(bars.get_label(), []).append((mean, *interval))
    return found


def note_of(figure):
    return figure.caption
