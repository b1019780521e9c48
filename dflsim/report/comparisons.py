"""Figures that compare the runs' final values."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dflsim.errors import InputError, suggestion
from dflsim.report.facets import Facets, keep_possible
from dflsim.report.sheet import scale_axis, spans_decades
from dflsim.report.statistics import mean_over_seeds, paired_difference
from dflsim.report.study import Study, blank, finals
from dflsim.report.style import Look, NothingToPlot, Style, label_text, name_of, refuse_misspelt, unknown
from dflsim.results.sweep import Label

BARS: Style = {"elinewidth": 1, "capsize": 0}
SEEDS: Style = {"marker": "|", "ms": 4, "mew": 0.7, "alpha": 0.6, "linestyle": "none"}
TICKS = "Small ticks are single seeds."


def _require(study: Study, metric: str) -> None:
    refuse_misspelt(metric, study.runs.select_dtypes("number"))
    if metric.endswith("_to_target") and metric in study.runs and study.knows("accuracy"):
        if not study.knows(metric):
            raise NothingToPlot("no run reached the target")
    elif not study.knows(metric):
        raise NothingToPlot(unknown(metric))


def _stopped(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Only accuracies: a stopped run's loss is off any scale, and its totals are cut short."""
    return runs[metric][
        runs["status"].isin(["diverged", "interrupted"]) & metric.endswith("accuracy")
    ].dropna()


def _lacking(metric: str) -> str:
    return "short of the target" if metric.endswith("_to_target") else "unknown"


def _caveat(study: Study, metric: str) -> str:
    distance = (
        "See also consensus distance"
        if study.knows("consensus_distance")
        else "Consensus distance is unknown"
    )
    return f"{distance}: nodes that never mix can score a bias of 0." * (metric == "bias")


def _is_logarithmic(study: Study, metric: str) -> bool:
    values = finals(study.runs, metric)
    return not metric.endswith(("accuracy", "bias")) and bool((values > 0).all()) and spans_decades(values)


def final(study: Study, metric: str) -> Figure:
    _require(study, metric)
    facets, methods = Facets(study), list(study.methods())
    for axes, setting, method, runs in facets.cells():
        values, look, row = finals(runs, metric), study.looks[method], methods.index(method)
        facets.count(method, setting.phrase, runs, len(values), _lacking(metric))
        if len(values):
            mean = mean_over_seeds(values)
            style = facets.point(look, mean, runs)
            axes.errorbar(mean.value, row, xerr=mean.margin, **style, **BARS, label=method)
        if len(values) > 1:
            axes.plot(values, np.full(len(values), row + 0.25), color=look.colour, **SEEDS)
        if len(stopped := _stopped(runs, metric)):
            axes.plot(stopped, np.full(len(stopped), row + 0.25), **facets.stopped(look))
    facets.sheet.rows(methods)
    scale_axis(facets.sheet.axes[0], "x", metric, _is_logarithmic(study, metric))
    keep_possible(facets.sheet.axes[0], "x", metric)
    facets.sheet.label(name_of(metric), "")
    return facets.finish(None, TICKS * (study.runs["seed"].nunique() > 1), _caveat(study, metric))


def against(study: Study, axis: str, metric: str) -> Figure:
    if axis in study.method_axes and isinstance(study.axes[axis][0], str):
        return final(study, metric)
    _require(study, metric)
    labels = [label for label in study.axes[axis] if (study.runs[axis] == label).any()]
    numeric = not isinstance(labels[0], str)
    labels = sorted(labels) if numeric else labels
    settings = study.settings([other for other in study.conditions if other != axis])
    facets = Facets(study, [each for each in settings if not blank(each.runs[axis]).all()])
    alone, methods = axis in study.method_axes, list(study.methods())
    for axes, setting in facets:
        for method, runs in ({"": setting.runs} if alone else study.methods(setting.runs)).items():
            look = Look("#444444") if alone else study.looks[method]
            shift = 0 if numeric else 0.6 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            places = np.array(labels, float) if numeric else np.arange(len(labels)) + shift
            means = []
            for place, label in zip(places, labels, strict=True):
                cell = runs[(runs[axis] == label) | blank(runs[axis])]
                mean = mean_over_seeds(finals(cell, metric))
                means.append(mean.value)
                if len(cell):
                    here = ", ".join(filter(None, [f"{axis} = {label_text(label)}", setting.phrase]))
                    facets.count(method or "runs", here, cell, mean.seeds, _lacking(metric))
                if mean.seeds:
                    style = facets.point(look, mean, cell)
                    axes.errorbar(place, mean.value, mean.margin, **style, **BARS, label=method)
                if len(stopped := _stopped(cell, metric)):
                    axes.plot(np.full(len(stopped), place), stopped, **facets.stopped(look))
            if numeric:
                axes.plot(places, means, **Style(look.line, marker=""))
    _mark_values(facets, labels, numeric)
    scale_axis(facets.sheet.axes[0], "y", metric, _is_logarithmic(study, metric))
    keep_possible(facets.sheet.axes[0], "y", metric)
    facets.sheet.label(axis, name_of(metric))
    repeated = any(blank(setting.runs[axis]).any() for setting in facets.settings)
    note = f"A method that has no {axis} is repeated at each value." * repeated
    return facets.finish(
        None if alone else lambda look: look.line if numeric else look.point, note, _caveat(study, metric)
    )


def _mark_values(facets: Facets, labels: list[Label], numeric: bool) -> None:
    first = facets.sheet.axes[0]
    if not numeric:
        facets.sheet.columns([str(label) for label in labels])
        return
    places = np.array(labels, float)
    if places[0] > 0 and spans_decades(places, 15):
        scale_axis(first, "x", "", log=True)
        places = np.log(places)
    if len(places) == 1 or np.diff(places).min() >= np.ptp(places) / 8:
        first.set_xticks(np.array(labels, float), [f"{label:g}" for label in labels])


def paired(study: Study, metric: str, reference: str | None) -> Figure:
    _require(study, metric)
    methods = list(study.methods())
    if len(methods) < 2:
        raise NothingToPlot("there is only one method")
    reference = methods[0] if reference is None else reference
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
            facets.count(method, setting.phrase, runs, len(values), _lacking(metric))
            if method != reference and mean.seeds:
                style = facets.point(study.looks[method], mean, runs, cells[reference])
                axes.errorbar(
                    mean.value, others.index(method), xerr=mean.margin, **style, **BARS, label=method
                )
        if axes.lines:
            axes.axvline(0, color="#555555", lw=0.8)
    facets.sheet.rows(others)
    facets.sheet.label(f"Difference in {name_of(metric)[0].lower()}{name_of(metric)[1:]}", "")
    note = f"Each method minus {reference}, paired by seed, with no correction for multiple comparisons."
    return facets.finish(None, note, _caveat(study, metric))


def bias(study: Study) -> Figure:
    _require(study, "bias")
    if not study.knows("consensus_distance"):
        return final(study, "bias")
    facets = Facets(study)
    for axes, setting, method, runs in facets.cells():
        biases = finals(runs, "bias")
        x, y = mean_over_seeds(biases), mean_over_seeds(finals(runs, "consensus_distance")[biases.index])
        facets.count(method, setting.phrase, runs, x.seeds)
        if x.seeds:
            style = facets.point(study.looks[method], x, runs)
            axes.errorbar(x.value, y.value, y.margin, x.margin, **style, **BARS, label=method)
    first, log = facets.sheet.axes[0], _is_logarithmic(study, "consensus_distance")
    scale_axis(first, "y", "consensus_distance", log)
    first.set_xlim(left=0)
    if not log:
        first.set_ylim(bottom=-0.03 * first.get_ylim()[1])
    keep_possible(first, "x", "bias")
    facets.sheet.label(name_of("bias"), name_of("consensus_distance"))
    return facets.finish(
        lambda look: look.point, "Both should be low: nodes that never mix can score a bias of 0."
    )
