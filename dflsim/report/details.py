"""Figures of nodes and links. Seeds differ in those, so a sweep shows one run of each method."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dflsim.report import panels
from dflsim.report.facets import listed, selection_note
from dflsim.report.graphs import run_graphs
from dflsim.report.names import NothingToPlot, unknown
from dflsim.report.panels import Legend, Panel
from dflsim.report.sheet import Plot, Sheet, scale_axis, spans_decades
from dflsim.report.study import MOST_PANELS, Setting, Study
from dflsim.report.style import key
from dflsim.results.run import RunResult
from dflsim.results.sweep import WITH_RESULTS

AGES = ("chunk_aoi", "mean_aoi", "peak_aoi")
MOST_STEPS = 500


def _worth(runs: pd.DataFrame) -> tuple[int, int]:
    return (runs["status"] == "complete").sum(), runs["status"].isin(WITH_RESULTS).sum()


def examples(
    study: Study, obstacle: Callable[[RunResult], str | None] = lambda run: None
) -> tuple[dict[str, RunResult], list[str]]:
    """A run of each method, and notes. Of the settings and seeds where most completed, the last and first.

    What one setting cannot know, another may, so each is tried before the figure is given up.
    """
    candidates = [
        (setting, *max(setting.runs.groupby("seed", sort=False), key=lambda each: _worth(each[1])))
        for setting in reversed(study.settings())
    ]
    reasons = []
    for setting, seed, runs in sorted(candidates, key=lambda each: _worth(each[2]), reverse=True):
        try:
            return _examples_at(study, setting, seed, runs, obstacle)
        except NothingToPlot as reason:
            reasons.append(reason)
    raise reasons[0]


def _examples_at(
    study: Study,
    setting: Setting,
    seed: object,
    runs: pd.DataFrame,
    obstacle: Callable[[RunResult], str | None],
) -> tuple[dict[str, RunResult], list[str]]:
    shown, absent, reason = dict[str, RunResult](), [], "no run has results"
    for method, rows in study.methods(runs).items():
        row = rows.iloc[0]
        if row["status"] not in WITH_RESULTS:
            absent.append(f"{study.printed[method]} ({row['status']})")
        elif len(shown) == MOST_PANELS:
            absent.append(f"{study.printed[method]} (no room)")
        elif missing := obstacle(study.run(row)):
            absent.append(f"{study.printed[method]} (not known)")
            reason = missing
        else:
            shown[method] = study.run(row)
    if not shown:
        raise NothingToPlot(reason)
    place = f"One run of each method: {', '.join(filter(None, [setting.phrase, f'seed {seed}']))}."
    return shown, [
        place * bool(study.axes or study.runs["seed"].nunique() > 1),
        selection_note(study, runs),
        f"Not shown: {listed(absent)}." * bool(absent),
    ]


def _title(method: str, run: RunResult, with_bias: bool = False) -> str:
    status = run.summary["status"]
    title = method if status == "complete" else f"{method} ({status})"
    return f"{title}\n{panels.bias_line(run)}".strip() if with_bias else title


def per_method(study: Study, panel: Panel) -> Plot:
    runs, notes = examples(study, panel.obstacle)
    titles = [_title(study.printed[method], run, panel is panels.INFLUENCE) for method, run in runs.items()]
    alike = len({tuple(run.nodes["node"]) for run in runs.values()}) == 1
    sheet, legend = Sheet(titles, study.size, shared=alike), Legend()
    for axes, (method, run) in zip(sheet.axes, runs.items(), strict=True):
        legend |= panel.draw(axes, run, study.looks[method])
        panel.name_axes(axes, study.names)
    if panel is panels.CLASS_ACCURACY:
        scale_axis(sheet.colour_bar(panels.accuracy_scale(), study.names("accuracy")), "x", "accuracy")
    sheet.label(study.names(panel.x), study.names(panel.y))
    return sheet.finish(legend.items(), [*notes, panel.note])


def graph(study: Study) -> Plot:
    runs, notes = examples(study)
    titled = [(_title(study.printed[method], run, with_bias=True), run) for method, run in runs.items()]
    return run_graphs(titled, notes, study.size, study.names)


def age_distributions(study: Study) -> Plot:
    runs, notes = examples(
        study, lambda run: None if run.links["mean_aoi"].notna().any() else unknown("mean_aoi")
    )
    ages = [age for age in AGES if any(run.links[age].notna().any() for run in runs.values())]
    sheet = Sheet([""] * len(ages), study.size, shared=False, aspect=0.9)
    for axes, age in zip(sheet.axes, ages, strict=True):
        for method, run in runs.items():
            values = np.sort(run.links[age].dropna())
            if len(values) < len(run.links):
                share = f"{len(run.links) - len(values):,} of {len(run.links):,} links"
                notes.append(f"{study.printed[method]}: no {study.names.in_prose(age)} for {share}.")
            if len(values):
                ranks = np.linspace(0, len(values) - 1, min(len(values), MOST_STEPS)).astype(int)
                steps = np.r_[values[0], values[ranks]], np.r_[0, ranks + 1] / len(values)
                every = max(1, len(ranks) // 4)
                marks = list(runs).index(method) % every, every
                axes.step(*steps, where="post", markevery=marks, **study.looks[method].line)
        scale_axis(axes, "x", age, spans_decades(np.concatenate([run.links[age] for run in runs.values()])))
        axes.set(xlabel=study.names(age), ylabel="Share of links at or below" * (age == ages[0]))
    legend = [
        (_title(study.printed[method], run), key(**study.looks[method].line)) for method, run in runs.items()
    ]
    return sheet.finish(legend, notes)


def age_tail(study: Study) -> Plot:
    runs, notes = examples(study, lambda run: None if len(run.ages) else unknown("chunk_aoi_p50"))
    sheet = Sheet([""], study.size)
    (axes,), legend = sheet.axes, []
    for number, (method, run) in enumerate(runs.items()):
        above, line = 1 - run.ages["quantile"].to_numpy(), study.looks[method].line
        # Markers are spread evenly down the logarithmic axis, and each method's at other heights.
        heights = 10.0 ** -(np.arange(3) + (number + 0.5) / len(runs))
        marks = np.abs(np.log(above / heights[:, None])).argmin(1).tolist()
        axes.plot(run.ages["chunk_age"], above, markevery=marks, label=method, **line)
        legend.append((_title(study.printed[method], run), key(**line)))
    ages = np.array([run.ages["chunk_age"].iloc[-1] for run in runs.values()])
    scale_axis(axes, "x", "age", spans_decades(ages, 10))
    scale_axis(axes, "y", "share", True)
    sheet.label(study.names("age"), study.names("Share of time above"))
    return sheet.finish(legend, notes)
