"""What a report holds."""

from dataclasses import replace
from functools import partial

from dflsim.report import comparisons, details, motion, overview, panels, summaries
from dflsim.report.curves import curves
from dflsim.report.means import means_table
from dflsim.report.page import MOST_ROWS, Contents, Item
from dflsim.report.statistics import LEVEL
from dflsim.report.study import Result, Study, is_bundle
from dflsim.report.tables import Table
from dflsim.results.run import RunResult
from dflsim.results.sweep import WITH_RESULTS, Label, SweepResult

MOST_WARNINGS, MOST_MAIN_COLUMNS, MOST_OWN_FIGURES = 5, 6, 6

AGELESS = ("aggregator", "train", "data", "attack", "eval")
"""Sections whose axes hardly move the ages."""

CLOCK_NOTES = {
    "bytes_sent": "Bytes are payload, summed over transmissions.",
    "airtime": "Airtime is summed over transmissions.",
    "energy": "Energy is summed over nodes.",
}

INTERNALS = {
    "push_sum_log10_weight": (
        "Push-Sum's weight",
        "The total starts at the number of nodes, and drains when shares are lost.",
    ),
    "residual_norm": ("Residual norm", "The size of what compression has held back, as a mean over nodes."),
    "gradient_mismatch": ("Gradient mismatch", "How much the residual changes the gradient."),
    "control_gap": ("Control gap", "How far the server's control is from the mean of the clients' controls."),
}


def _title(study: Study, metric: str) -> str:
    return study.names(metric).removesuffix(study.names.unit(metric))


def _has_column(study: Study, column: str) -> bool:
    return any(column in table for table in study.metrics(study.runs))


def _has_moving_nodes(study: Study) -> bool:
    if isinstance(study.result, RunResult):
        return bool(len(study.result.positions))
    return any((study.result.folder / folder / "positions.csv").exists() for folder in study.runs["folder"])


def _learning(study: Study) -> list[Item]:
    metric = study.learning
    clocks = {
        "time": "time",
        "round": "rounds",
        "bytes_sent": "bytes",
        "airtime": "airtime",
        "energy": "energy",
    }
    items = [
        Item(
            f"{metric}-over-{word}",
            f"{_title(study, metric)} over {word}",
            f"The mean over the honest nodes. {CLOCK_NOTES.get(clock, '')}".strip(),
            partial(curves, study, metric, clock),
        )
        for clock, word in clocks.items()
        if clock in ("time", "bytes_sent") or _has_column(study, clock)
    ]
    if not study.knows(metric):
        return [Item("learning", "Learning curves", "", items[0].make)]
    further = {f"own-{number}": own for number, own in enumerate(study.own_figures[:MOST_OWN_FIGURES], 1)}
    further["train-loss"] = "train_loss"
    return [
        *items,
        *(
            Item(name, f"{_title(study, column)} over time", "", partial(curves, study, column, "time"))
            for name, column in further.items()
            if _has_column(study, column)
        ),
        Item(
            "accuracy-per-node",
            "Accuracy per node",
            "At the end of the run.",
            partial(details.per_method, study, panels.NODE_ACCURACY),
        ),
        Item(
            "accuracy-per-class",
            "Accuracy per class",
            "Each node's final accuracy on each class. A class with no test rows is blank.",
            partial(details.per_method, study, panels.CLASS_ACCURACY),
        ),
    ]


def _comparisons(study: Study) -> list[Item]:
    metric, items = study.headline, []
    name = _title(study, metric)
    for number, axis in enumerate(study.axes, 1):
        if axis in study.tuned:
            everything = Study(study.result, all_settings=True)
            for index, score in enumerate(everything.scores(everything.runs)):
                file = f"tuning-axis-{number}-{score.replace('_', '-')}" if index else f"tuning-axis-{number}"
                make = partial(comparisons.against, everything, axis, score)
                items.append(
                    Item(file, f"Tuning {study.names.in_prose(axis)}", "Every setting that was tried.", make)
                )
        elif axis not in study.method_axes[1:]:
            about = " and ".join(
                map(study.names.in_prose, study.method_axes if axis in study.method_axes else [axis])
            )
            make = partial(comparisons.against, study, axis, metric)
            items.append(
                Item(f"final-axis-{number}", f"{name} against {about}", "At the end of the runs.", make)
            )
    items += [
        Item(
            target.replace("_", "-"),
            _title(study, target),
            "At the first evaluation that reaches eval.target. A mean that lacks runs flatters its method.",
            partial(comparisons.final, study, target),
        )
        for target in summaries.TARGETS
        if target in study.runs
    ]
    if len(study.methods()) > 1:
        caption = "Methods share each seed's graph, data and timing, which pairing cancels."
        items += [
            Item("paired", "Paired differences", caption, partial(comparisons.paired, study, metric, None)),
            Item(
                "differences",
                "Differences between all pairs",
                "Paired by seed. One seed gives no interval. Intervals are not corrected for their number.",
                partial(summaries.differences_table, study, MOST_ROWS),
            ),
        ]
        for number, own in enumerate(study.own_figures[:MOST_OWN_FIGURES], 1):
            about = f"in {study.names.in_prose(own)}"
            plot = partial(comparisons.paired, study, own, None)
            table = partial(summaries.differences_table, study, MOST_ROWS, own)
            items += [
                Item(f"paired-own-{number}", f"Paired differences {about}", caption, plot),
                Item(f"differences-own-{number}", f"Differences between all pairs {about}", "", table),
            ]
    return items


def _bias(study: Study) -> list[Item]:
    over_seeds = Item(
        "bias",
        "Bias and consensus distance",
        "Bias is the total-variation distance of the nodes' influence from fair shares: 0 is fair.",
        partial(comparisons.bias, study),
    )
    against_learning = Item(
        f"{study.learning}-against-bias",
        f"{_title(study, study.learning)} against bias",
        "At the end of the runs.",
        partial(comparisons.tradeoff, study, "bias", study.learning),
    )
    over_time = Item(
        "bias-over-time",
        "Bias over time",
        "Of the updates made so far, by their weights in the final models.",
        partial(curves, study, "bias", "time"),
    )
    film = Item("animation", "Moving nodes", "", partial(motion.film, study))
    compared = isinstance(study.result, SweepResult) and study.knows("bias") and study.knows(study.learning)
    return [
        *[over_seeds] * isinstance(study.result, SweepResult),
        *[against_learning] * compared,
        *[over_time] * (study.knows("bias") and _has_column(study, "bias")),
        *[film] * _has_moving_nodes(study),
        Item(
            "graph",
            "The graph",
            "Links are coloured by their loss, and nodes by their influence.",
            partial(details.graph, study),
        ),
        Item(
            "influence",
            "Influence per node",
            "Each node's share of the updates in the final mean model. Nodes that never mix can score a bias "
            "of 0, so read it with the consensus distance.",
            partial(details.per_method, study, panels.INFLUENCE),
        ),
        Item(
            "link-weights",
            "Link weight against link quality",
            "A point for each link: the share of the receiver's new models that came over it.",
            partial(details.per_method, study, panels.LINK_WEIGHTS),
        ),
        Item(
            "link-estimates",
            "Estimated and true link quality",
            "The estimate is the receiver's q_hat. For dense messages it skips those that are wholly lost.",
            partial(details.per_method, study, panels.ESTIMATES),
        ),
    ]


def _ages(study: Study) -> list[Item]:
    over_seeds = Item(
        "aoi-over-time",
        "Chunk AoI over time",
        "The age of the newest copy of each chunk, as a mean over links since the previous evaluation. "
        "Methods that send alike have the same ages, and their lines coincide.",
        partial(curves, study, "recent_chunk_aoi", "time"),
    )
    end_to_end = Item(
        "network-aoi",
        "Network AoI",
        "The age of the newest step of one node that has entered another's model, over all pairs.",
        partial(comparisons.final, study, "network_aoi"),
    )
    return [
        *[over_seeds] * isinstance(study.result, SweepResult),
        *[end_to_end] * (isinstance(study.result, SweepResult) and study.knows("network_aoi")),
        *(
            Item(
                f"aoi-axis-{number}",
                f"Chunk AoI against {study.names.in_prose(axis)}",
                "The mean over links and over the run.",
                partial(comparisons.against, study, axis, "chunk_aoi"),
            )
            for number, axis in enumerate(study.axes, 1)
            if study.headline != "chunk_aoi"
            and axis.partition(".")[0] not in AGELESS
            and axis not in study.tuned
        ),
        Item(
            "aoi-spread",
            "Spread of chunk AoI over time",
            "The mean over links since the previous evaluation, and their 10th to 90th percentile.",
            partial(details.per_method, study, panels.AGES),
        ),
        Item(
            "aoi-per-link",
            "AoI per link",
            "Means over the run. Message AoI counts a message as fresh if any of it arrived, so it barely "
            "moves with loss.",
            partial(details.age_distributions, study),
        ),
        Item(
            "aoi-tail",
            "Distribution of chunk AoI",
            "The share of the time that a chunk is older than each age, over all chunks and links.",
            partial(details.age_tail, study),
        ),
        Item("sawtooth", "One link's age", "", partial(details.per_method, study, panels.SAWTOOTH)),
    ]


def _internals(study: Study) -> list[Item]:
    clock = "round" if _has_column(study, "round") else "time"
    return [
        Item(column.replace("_", "-"), title, caption, partial(curves, study, column, clock))
        for column, (title, caption) in INTERNALS.items()
        if _has_column(study, column)
    ]


def _main_axis(study: Study) -> str | None:
    """The one that the main table and figure run along: the longest of those that fit across a page."""
    fitting = [axis for axis in study.conditions if 1 < len(study.axes[axis]) <= MOST_MAIN_COLUMNS]
    return max(fitting, key=lambda axis: len(study.axes[axis]), default=None)


def _all_means(study: Study) -> Table:
    figures = summaries.figures_of(study) or [study.headline]
    table = means_table(study, figures, [], [], most_unsorted=MOST_ROWS)
    return replace(table, frame=summaries.means(study))


def _run_overview(run: RunResult, study: Study) -> Contents:
    status = run.summary["status"]
    tables = [
        Item("summary", "All figures", "Unknown figures are left out.", partial(summaries.run_summary, run)),
        Item("nodes", "Nodes", "Attackers have honest = False.", partial(summaries.nodes, run)),
        Item("stalest-links", "Stalest links", "", partial(summaries.stalest_links, run)),
    ]
    (method,) = study.printed.values()
    about = f"{method} on {len(run.nodes):,} nodes, with seed {run.scenario['seed']}."
    return Contents(
        [f"One run of {about} One seed gives no confidence intervals; a sweep over seeds does."],
        [f"Status: {status}. All figures end at {run.summary['time']:g} s."] * (status != "complete")
        + [f"Warning: {message}" for message in run.warnings],
        {"Summary": [], "Tables": tables},
    )


def _axis_line(study: Study, axis: str, labels: list[Label]) -> str:
    name = study.names(axis) + ("" if study.names(axis).lower() == axis.lower() else f" [{axis}]")
    return f"{name}: {'; '.join(map(study.names.value, labels))}"


def _sweep_overview(sweep: SweepResult, study: Study) -> Contents:
    statuses, seeds = sweep.runs["status"].value_counts(), sweep.runs["seed"].nunique()
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    introduction = [
        f"Runs: {counts}. Seeds: {seeds}.",
        *(_axis_line(study, axis, labels) for axis, labels in sweep.axes.items()),
        f"Means and {LEVEL:.0%} t intervals are over seeds, and over nothing else."
        if seeds > 1
        else "With one seed there are no intervals, and a difference between methods may be chance.",
    ]
    caption = "± is half the interval. Empty cells are unknown."
    tables, warnings = [Item("means", "Means over seeds", caption, partial(_all_means, study))], []
    warnings += [f"{caveat[0].upper()}{caveat[1:]}." for caveat in sweep.caveats()]
    warnings += [
        f"Warning from {count:,} of the runs: {message}"
        for message, count in list(sweep.warnings.items())[:MOST_WARNINGS]
    ]
    if len(sweep.warnings) > MOST_WARNINGS:
        warnings.append(f"The table of warnings has {len(sweep.warnings) - MOST_WARNINGS:,} more.")
        tables.append(Item("warnings", "Warnings", "", partial(summaries.stored_warnings, sweep)))
    if sweep.tuned:
        tuned = " and ".join(map(study.names.in_prose, sweep.tuned))
        introduction.append(f"Each method is shown at its best {tuned} on validation data.")
        caption = "Where the choice is at the edge of an axis, a better value may lie beyond it."
        tables.append(
            Item("chosen", "Chosen settings", caption, partial(summaries.chosen_table, sweep, study))
        )
    if unfinished := len(sweep.runs) - statuses.get("complete", 0):
        warnings.append(
            f"{unfinished:,} of {len(sweep.runs):,} runs did not complete. They are in no mean, and a "
            "mean that lacks some flatters its method. Each figure says which it lacks."
        )
        tables.append(
            Item("unfinished", "Runs that did not complete", "", partial(summaries.unfinished, sweep))
        )
    axis = _main_axis(study)
    main = partial(means_table, study, [study.headline], [], [axis] if axis else [], most_unsorted=MOST_ROWS)
    opening = [Item("main", _title(study, study.headline), "At the end of the runs.", main)]
    return Contents(
        introduction, warnings, {"Summary": opening, "Comparisons": _comparisons(study), "Tables": tables}
    )


def _main_figure(study: Study) -> str:
    if axes := list(filter(None, [_main_axis(study), *study.method_axes])):
        return f"final-axis-{list(study.axes).index(axes[0]) + 1}"
    return f"{study.learning}-over-time" if study.knows(study.learning) else "graph"


def contents(result: Result) -> Contents:
    study = Study(result)
    whole = (
        _sweep_overview(result, study) if isinstance(result, SweepResult) else _run_overview(result, study)
    )
    sections = whole.sections
    if not study.runs["status"].isin(WITH_RESULTS).any():
        return replace(whole, sections={"Tables": sections["Tables"]})
    sections |= {
        "Learning": _learning(study),
        "Bias": _bias(study),
        "Age of information": _ages(study),
        "Inside the methods": _internals(study),
    }
    sections["Tables"] = sections.pop("Tables")
    name = _main_figure(study)
    figure = [item for items in sections.values() for item in items if item.name == name]
    sections = {heading: [item for item in items if item.name != name] for heading, items in sections.items()}
    sections["Summary"] = [
        Item("settings", "Fixed settings", "", partial(overview.fixed_settings, study)),
        *(
            Item(
                f"axis-{number}",
                f"What each {study.names.in_prose(axis)} sets",
                "",
                partial(overview.bundle_settings, study, axis),
            )
            for number, axis in enumerate(study.axes, 1)
            if is_bundle(axis) and len(study.axes[axis]) > 1
        ),
        *sections["Summary"],
        *figure,
        Item(
            "extremes", "Extreme links and nodes", "Nodes are honest ones.", partial(overview.extremes, study)
        ),
    ]
    return replace(whole, sections=sections, findings=overview.findings(study))
