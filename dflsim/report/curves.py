"""Figures over time, rounds or bytes."""

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from dflsim.report.facets import Facets, keep_possible
from dflsim.report.names import NothingToPlot, is_percent, refuse_misspelt, unknown
from dflsim.report.sheet import Plot, scale_axis, spans_decades
from dflsim.report.statistics import Floats, Mean, mean_curve, mean_over_seeds
from dflsim.report.study import Study
from dflsim.report.style import Style

LINEAR = ("push_sum_log10_weight", "recent_chunk_aoi", "chunk_aoi")
MARKS = 6


def _points(tables: list[pd.DataFrame], x: str, y: str) -> list[tuple[Floats, Floats]]:
    """Each run's known points."""
    curves = []
    for table in tables:
        if x in table and y in table:
            across, up = table[x].to_numpy(float), table[y].to_numpy(float)
            # A recent age is a mean since the previous evaluation, which the first does not have.
            known = np.isfinite(across + up) & ((across > 0) | (y != "recent_chunk_aoi"))
            if known.any():
                curves.append((across[known], up[known]))
    return curves


def _averaged(whole: list[tuple[Floats, Floats]], log: bool) -> tuple[Floats, Mean]:
    grid, mean = mean_curve(whole)
    shown = (grid > 0) | (not log)
    return grid[shown], Mean(mean.value[shown], mean.margin[shown], mean.seeds)


def curves(study: Study, y: str, x: str) -> Plot:
    tables, complete = study.metrics(study.runs), study.runs["status"] == "complete"
    refuse_misspelt(y, [column for table in tables for column in table])
    if not _points(tables, x, y):
        has_clock = not tables or any(x in table for table in tables)
        if x == "round" and not has_clock:
            raise NothingToPlot("only runs with a server have rounds")
        raise NothingToPlot(unknown(y if has_clock else x))
    ends = [across[-1] for across, _ in _points(study.metrics(study.runs[complete]), x, y)]
    log_x = x.startswith(("bytes", "airtime", "energy")) and spans_decades(ends, 8)
    is_linear = y in LINEAR or is_percent(y)
    facets, levels, uneven = Facets(study), [], False
    for axes, setting, method, runs in facets.cells():
        look, whole = study.looks[method], _points(study.metrics(runs[complete[runs.index]]), x, y)
        grid, mean = _averaged(whole, log_x) if whole else (np.empty(0), mean_over_seeds([]))
        facets.count(method, setting.phrase, runs, mean.seeds if len(grid) else 0)
        if len(grid):
            every = max(1, len(grid) // MARKS)
            marks = list(study.looks).index(method) % every, every
            axes.plot(grid, mean.value, **facets.line(look, mean, runs), markevery=marks, label=method)
            if mean.seeds > 1:
                band = mean.value - mean.margin, mean.value + mean.margin
                axes.fill_between(grid, *band, color=look.colour, alpha=0.15, lw=0)
            levels.append(mean.value)
            uneven |= any(not np.array_equal(across, whole[0][0]) for across, _ in whole)
        for across, up in _points(study.metrics(runs[~complete[runs.index]]), x, y):
            line = Line2D(across, up, **Style(facets.stopped(look), linestyle="-", lw=0.5, markevery=[-1]))
            # What blew up must not set the scale, or the other runs could not be read.
            if is_linear or not complete.any():
                axes.add_line(line)
                levels.append(up)
            else:
                axes.add_artist(line)
    first = facets.sheet.axes[0]
    first.autoscale_view()
    scale_axis(first, "x", x, log_x)
    scale_axis(first, "y", y, not is_linear and spans_decades(np.concatenate([[], *levels])))
    keep_possible(first, "y", y)
    facets.sheet.label(study.names(x), study.names(y))
    note = "Seeds are interpolated, as far as all of them reach." * uneven
    return facets.finish(lambda look: look.line, note)
