"""Figures that compare the runs' final values."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from dflsim.errors import InputError, suggestion
from dflsim.report.facets import Facets, bias_caveat, keep_possible, lacking
from dflsim.report.names import NothingToPlot, is_percent
from dflsim.report.sheet import Plot, scale_axis, spans_decades
from dflsim.report.statistics import mean_over_seeds, paired_difference
from dflsim.report.study import Study, blank, finals
from dflsim.report.style import Look, Style, literal
from dflsim.results.sweep import Label

SEEDS: Style = {"marker": "|", "ms": 4, "mew": 0.7, "alpha": 0.6, "linestyle": "none"}
TICKS = "Small ticks are single seeds."
WIDEST_STEP = 4
"""In points: how far apart the methods at one value of an axis are drawn."""


def _stopped(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Only accuracies: a stopped run's loss is off any scale, and its totals are cut short."""
    is_accuracy = metric in ("accuracy", "val_accuracy")
    return runs[metric][runs["status"].isin(["diverged", "interrupted"]) & is_accuracy].dropna()


def _is_logarithmic(study: Study, metric: str) -> bool:
    values = finals(study.runs, metric)
    is_share = is_percent(metric) or metric == "bias"
    return not is_share and bool((values > 0).all()) and spans_decades(values)


def final(study: Study, metric: str) -> Plot:
    study.require(metric)
    facets, methods = Facets(study), list(study.methods())
    for axes, setting, method, runs in facets.cells():
        values, look, row = finals(runs, metric), study.looks[method], methods.index(method)
        facets.count(method, setting.phrase, runs, len(values), lacking(metric))
        if len(values):
            mean = mean_over_seeds(values)
            style = facets.point(look, mean, runs)
            axes.errorbar(mean.value, row, xerr=mean.margin, **style, label=method)
        if len(values) > 1:
            axes.plot(values, np.full(len(values), row + 0.25), color=look.colour, **SEEDS)
        if len(stopped := _stopped(runs, metric)):
            axes.plot(stopped, np.full(len(stopped), row + 0.25), **facets.stopped(look))
    facets.sheet.rows([study.printed[method] for method in methods])
    scale_axis(facets.sheet.axes[0], "x", metric, _is_logarithmic(study, metric))
    keep_possible(facets.sheet.axes[0], "x", metric)
    facets.sheet.label(study.names(metric), "")
    return facets.finish(None, TICKS * (study.runs["seed"].nunique() > 1), bias_caveat(study, metric))


def against(study: Study, axis: str, metric: str) -> Plot:
    if axis in study.method_axes and isinstance(study.axes[axis][0], str):
        return final(study, metric)
    study.require(metric)
    labels = [label for label in study.axes[axis] if (study.runs[axis] == label).any()]
    numeric = not isinstance(labels[0], str)
    labels = sorted(labels) if numeric else labels
    settings = study.settings([other for other in study.conditions if other != axis])
    facets = Facets(study, [each for each in settings if not blank(each.runs[axis]).all()])
    alone, methods = axis in study.method_axes, list(study.methods())
    step = _step(facets, labels, len(methods)) if numeric and not alone else 0
    for axes, setting in facets:
        for method, runs in ({"": setting.runs} if alone else study.methods(setting.runs)).items():
            look = Look("#444444") if alone else study.looks[method]
            shift = 0 if numeric else 0.6 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            places = np.array(labels, float) if numeric else np.arange(len(labels)) + shift
            means, earlier = [], set(axes.get_children())
            for place, label in zip(places, labels, strict=True):
                cell = runs[(runs[axis] == label) | blank(runs[axis])]
                mean = mean_over_seeds(finals(cell, metric))
                means.append(mean.value)
                if len(cell):
                    here = study.names.settings_in_prose({axis: label} | setting.labels)
                    facets.count(method or "runs", here, cell, mean.seeds, lacking(metric))
                if mean.seeds:
                    style = facets.point(look, mean, cell)
                    axes.errorbar(place, mean.value, mean.margin, **style, label=method)
                if len(stopped := _stopped(cell, metric)):
                    axes.plot(np.full(len(stopped), place), stopped, **facets.stopped(look))
            if numeric:
                axes.plot(places, means, **Style(look.line, marker=""))
            if step:
                points = step * (methods.index(method) - (len(methods) - 1) / 2)
                _move(axes, set(axes.get_children()) - earlier, points)
    _mark_values(facets, labels, numeric)
    scale_axis(facets.sheet.axes[0], "y", metric, _is_logarithmic(study, metric))
    keep_possible(facets.sheet.axes[0], "y", metric)
    facets.sheet.label(study.names(axis), study.names(metric))
    repeated = any(blank(setting.runs[axis]).any() for setting in facets.settings)
    notes = [
        "Methods are drawn side by side at each value." if step else "",
        f"A method that has no {study.names.in_prose(axis)} is repeated at each value." if repeated else "",
    ]
    return facets.finish(
        None if alone else lambda look: look.line if numeric else look.point,
        *notes,
        bias_caveat(study, metric),
    )


def _spread(labels: list[Label]) -> tuple[bool, float]:
    """Whether a numeric axis is logarithmic, and the share of its span between its two nearest values."""
    places = np.array(labels, float)
    if log := bool(places[0] > 0 and spans_decades(places, 15)):
        places = np.log(places)
    return log, np.diff(places).min() / np.ptp(places) if len(places) > 1 else 1


def _step(facets: Facets, labels: list[Label], methods: int) -> float:
    """In points. The methods at one value keep clear of those at the next, where bars can stay apart too."""
    if methods == 1 or facets.study.runs["seed"].nunique() == 1:
        return 0
    width = 72 * facets.sheet.panel_width
    step = float(np.clip(0.5 * width * _spread(labels)[1] / methods, 1.2, WIDEST_STEP))
    for axes in facets.sheet.axes:
        axes.set_xmargin(0.05 + 0.6 * step * methods / width)
    return step


def _move(axes: Axes, artists: set[Artist], points: float) -> None:
    """Sideways on the paper only, so that the artists keep their true data."""
    moved = offset_copy(axes.transData, axes.get_figure(), x=points, units="points")  # type: ignore[arg-type]
    for artist in artists:
        artist.set_transform(moved)


def _mark_values(facets: Facets, labels: list[Label], numeric: bool) -> None:
    first, texts = facets.sheet.axes[0], list(map(facets.study.names.value, labels))
    if not numeric:
        facets.sheet.columns(texts)
        return
    log, nearest = _spread(labels)
    scale_axis(first, "x", "", log)
    if nearest >= 1 / 8:
        first.set_xticks(np.array(labels, float), list(map(literal, texts)))


def paired(study: Study, metric: str, reference: str | None) -> Plot:
    study.require(metric)
    methods = list(study.methods())
    if len(methods) < 2:
        raise NothingToPlot("there is only one method")
    spelt = {study.printed[method]: method for method in methods} | {method: method for method in methods}
    reference = methods[0] if reference is None else spelt.get(reference, reference)
    if reference not in methods:
        raise InputError(f"reference: '{reference}' is not a method; {suggestion(reference, methods)}")
    others = [method for method in methods if method != reference]
    settings = [each for each in study.settings() if {reference} < set(study.methods(each.runs))]
    if not settings:
        raise NothingToPlot(f"no other method shares a setting with {reference}")
    facets = Facets(study, settings)
    for axes, setting in facets:
        cells = study.methods(setting.runs)
        base = finals(cells[reference], metric)
        for method, runs in cells.items():
            values = finals(runs, metric)
            mean = paired_difference(values, base)
            facets.count(method, setting.phrase, runs, len(values), lacking(metric))
            if method != reference and mean.seeds:
                style = facets.point(study.looks[method], mean, runs, cells[reference])
                axes.errorbar(mean.value, others.index(method), xerr=mean.margin, **style, label=method)
        if axes.lines:
            axes.axvline(0, color="#555555", lw=0.8)
    facets.sheet.rows([study.printed[method] for method in others])
    scale_axis(facets.sheet.axes[0], "x", metric if is_percent(metric) else "")
    unit = study.names.unit(metric).replace("%", "points")
    facets.sheet.label(f"Difference in {study.names.in_prose(metric)}{unit}", "")
    base_name = study.printed[reference]
    note = f"Each method minus {base_name}, paired by seed, with no correction for multiple comparisons."
    return facets.finish(None, note, bias_caveat(study, metric))


def tradeoff(study: Study, x: str, y: str) -> Plot:
    for metric in (x, y):
        study.require(metric)
    facets = _against_each_other(study, x, y)
    return facets.finish(lambda look: look.point, bias_caveat(study, x), bias_caveat(study, y))


def _against_each_other(study: Study, x: str, y: str) -> Facets:
    """Both means are over the seeds that have both figures."""
    facets = Facets(study)
    for axes, setting, method, runs in facets.cells():
        both = pd.concat([finals(runs, x), finals(runs, y)], axis=1, join="inner").to_numpy()
        across, up = map(mean_over_seeds, both.T)
        facets.count(method, setting.phrase, runs, across.seeds, max(lacking(x), lacking(y), key=len))
        if across.seeds:
            style = facets.point(study.looks[method], across, runs)
            axes.errorbar(across.value, up.value, up.margin, across.margin, **style, label=method)
    for which, metric in (("x", x), ("y", y)):
        scale_axis(facets.sheet.axes[0], which, metric, _is_logarithmic(study, metric))
        keep_possible(facets.sheet.axes[0], which, metric)
    facets.sheet.label(study.names(x), study.names(y))
    return facets


def bias(study: Study) -> Plot:
    study.require("bias")
    if not study.knows("consensus_distance"):
        return final(study, "bias")
    facets = _against_each_other(study, "bias", "consensus_distance")
    first = facets.sheet.axes[0]
    first.set_xlim(left=0)
    if first.get_yscale() != "log":
        first.set_ylim(bottom=-0.03 * first.get_ylim()[1])
    return facets.finish(
        lambda look: look.point, "Both should be low: nodes that never mix can score a bias of 0."
    )
