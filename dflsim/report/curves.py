"""Figures over time, rounds or bytes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dflsim.analysis.statistics import Floats, mean_curve
from dflsim.report.facets import Facets, keep_to_shares
from dflsim.report.sheet import scale_axis, spans_decades
from dflsim.report.study import Study
from dflsim.report.style import NothingToPlot, name_of, unknown

LINEAR = ("accuracy", "val_accuracy", "push_sum_log10_weight", "recent_chunk_aoi", "chunk_aoi")
MARKS = 6


def _points(tables: list[pd.DataFrame], x: str, y: str, log: bool = False) -> list[tuple[Floats, Floats]]:
    """Each run's known points."""
    curves = []
    for table in tables:
        if x in table and y in table:
            across, up = table[x].to_numpy(float), table[y].to_numpy(float)
            # A recent age is a mean since the previous evaluation, which the first does not have.
            known = np.isfinite(up) & ((across > 0) | (not log and y != "recent_chunk_aoi"))
            if known.any():
                curves.append((across[known], up[known]))
    return curves


def curves(study: Study, y: str, x: str) -> Figure:
    everything = _points(study.metrics(study.runs), x, y)
    if not everything:
        raise NothingToPlot("only runs with a server have rounds" if x == "round" else unknown(y))
    log_x = x.startswith("bytes") and spans_decades([across[-1] for across, _ in everything], 8)
    facets, levels = Facets(study), []
    any_complete = (study.runs["status"] == "complete").any()
    for axes, setting, method, runs in facets.cells():
        look, complete = study.looks[method], runs["status"] == "complete"
        whole = _points(study.metrics(runs[complete]), x, y, log_x)
        facets.count(method, setting.phrase, runs, len(whole))
        if whole:
            grid, mean = mean_curve(whole)
            every = max(1, len(grid) // MARKS)
            marks = (list(study.looks).index(method) % every, every)
            axes.plot(grid, mean.value, **facets.line(look, mean, runs), markevery=marks, label=method)
            if mean.seeds > 1:
                band = mean.value - mean.margin, mean.value + mean.margin
                axes.fill_between(grid, *band, color=look.colour, alpha=0.15, lw=0)
            levels.append(mean.value)
        for across, up in _points(study.metrics(runs[~complete]), x, y, log_x):
            line = Line2D(
                across, up, **facets.stopped(look) | {"linestyle": "-", "lw": 0.5, "markevery": [-1]}
            )
            # What blew up must not set the scale, or the other runs could not be read.
            if y in LINEAR or not any_complete:
                axes.add_line(line)
                levels.append(up)
            else:
                axes.add_artist(line)
    log_y = y not in LINEAR and bool(levels) and spans_decades(np.concatenate(levels))
    first = facets.sheet.axes[0]
    scale_axis(first, "x", x, log_x)
    scale_axis(first, "y", y, log_y)
    first.autoscale_view()
    keep_to_shares(first, "y", y)
    facets.sheet.label(name_of(x), name_of(y))
    uneven = x != "round" and any(_uneven(study, runs, x) for _, _, _, runs in facets.cells())
    return facets.finish(
        lambda look: look.line, "Seeds are interpolated, as far as all of them reach." * uneven
    )


def _uneven(study: Study, runs: pd.DataFrame, x: str) -> bool:
    grids = [table[x] for table in study.metrics(runs[runs["status"] == "complete"])]
    return any(not grid.equals(grids[0]) for grid in grids)
