"""What a report opens with: what was run, what differs, and which links and nodes stand out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from dflsim.report.details import examples
from dflsim.report.facets import bias_caveat, listed
from dflsim.report.names import Notation, NothingToPlot, direction, is_percent, label_text
from dflsim.report.statistics import LEVEL, paired_difference
from dflsim.report.study import Setting, Study, bundle_scenarios, finals
from dflsim.report.tables import Table
from dflsim.results.run import SCENARIO, RunResult
from dflsim.results.sweep import WITH_RESULTS, SweepResult
from dflsim.scenario.yaml_text import read_yaml

MOST_ENTRIES, MOST_SETTINGS = 6, 3
UNSET: tuple[object, ...] = (None, [], "")

EXTREMES = {
    "Stalest link (chunk AoI, s)": ("links", "chunk_aoi", "max"),
    "Lossiest link (share delivered)": ("links", "delivered", "min"),
    "Least accurate node (%)": ("nodes", "accuracy", "min"),
    "Least influential node": ("nodes", "influence", "min"),
    "Most influential node": ("nodes", "influence", "max"),
}


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _scenarios(study: Study) -> list[Mapping[str, Any]]:
    """Of the first and the last run at each value of each axis, since reading all would take long."""
    if isinstance(study.result, RunResult):
        return [study.result.scenario]
    runs = study.result.runs[study.result.runs["status"].isin(WITH_RESULTS)]
    folders = list(runs["folder"][:1])
    for axis in study.axes:
        for end in ("first", "last"):
            folders += list(runs.drop_duplicates(axis, keep=end)["folder"])
    return [read_yaml(study.result.folder / folder / SCENARIO) for folder in dict.fromkeys(folders)]


def _value_text(value: Any) -> str:
    is_long = isinstance(value, list) and len(value) > MOST_ENTRIES
    return f"{len(value):,} entries" if is_long else label_text(value)


def _in_use(scenario: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key, without the keys of a component that is switched off."""
    leaves = dict(_leaves(scenario))
    off = tuple(key.removesuffix("kind") for key in leaves if key.endswith(".kind") and leaves[key] == "none")
    return {
        key.removesuffix(".kind"): value
        for key, value in leaves.items()
        if value == "none" or not key.startswith(off)
    }


def fixed_settings(study: Study) -> Table:
    scenarios = list(map(_in_use, _scenarios(study)))
    sections: dict[str, list[str]] = {}
    caption = ""
    for key in dict.fromkeys(key for scenario in scenarios for key in scenario):
        value, *others = (scenario[key] for scenario in scenarios if key in scenario)
        if key in ("seed", *study.axes) or value in UNSET or any(each != value for each in others):
            continue
        section, _, name = key.partition(".")
        if mark := "" if len(others) + 1 == len(scenarios) else "*":
            caption = "* Only in the runs that use this key."
        sections.setdefault(section, []).append(f"{name} {_value_text(value)}{mark}".strip())
    frame = pd.DataFrame({"Key": list(sections), "Settings": list(map(", ".join, sections.values()))})
    return Table.of(frame, caption=caption)


def bundle_settings(study: Study, bundle: str) -> Table:
    """For each of a bundle's labels, the keys that another sets otherwise. The rest are fixed settings."""
    assert isinstance(study.result, SweepResult)
    scenarios = {label: _in_use(each) for label, each in bundle_scenarios(study.result, bundle).items()}
    if len(scenarios) < 2:
        raise NothingToPlot("too few runs have results")
    settings = [
        ", ".join(
            f"{key} {_value_text(value)}"
            for key, value in scenario.items()
            if value not in UNSET and any(other.get(key, value) != value for other in scenarios.values())
        )
        for scenario in scenarios.values()
    ]
    names = list(map(study.names.value, scenarios))
    return Table.of(pd.DataFrame({study.names(bundle): names, "Keys that differ": settings}))


def _extreme(run: RunResult, table: str, column: str, end: str) -> str:
    rows = run.links if table == "links" else run.nodes[run.nodes["honest"].astype(bool)]
    value = rows[column].agg(end)
    if (tied := rows[rows[column] == value]).empty:
        return ""
    first = tied.head(1).to_dict("records")[0]
    name = f"{first['source']} → {first['target']}" if table == "links" else first["node"]
    more = f" and {len(tied) - 1:,} more" if len(tied) > 1 else ""
    return f"{name}{more} ({Notation.of(column, value)(value)})"


def extremes(study: Study) -> Table:
    runs, notes = examples(study)
    frame = pd.DataFrame(
        {"Method": study.printed[method]} | {title: _extreme(run, *how) for title, how in EXTREMES.items()}
        for method, run in runs.items()
    )
    return Table.of(frame.loc[:, (frame != "").any()], caption=" ".join(filter(None, notes)))


def _whole(study: Study, setting: Setting) -> dict[str, pd.Series]:
    """The headline figure by seed, for the methods that lack no run there, the best first."""
    metric, methods = study.headline, study.methods(setting.runs)
    values = {method: finals(runs, metric) for method, runs in methods.items()}
    whole = [method for method, runs in methods.items() if len(values[method]) == len(runs)]
    whole.sort(key=lambda method: -direction(metric) * values[method].mean())
    return {method: values[method] for method in whole}


def _amount(metric: str, value: float, difference: bool = False) -> str:
    unit = " s" if metric.endswith("_aoi") else ""
    if is_percent(metric):
        unit = " points" if difference else "%"
    return Notation.of(metric, value)(value) + unit


def _gap(metric: str, better: pd.Series, worse: pd.Series) -> str:
    """Such as `1.2 points (95% interval 0.4 to 2.0, 5 paired seeds)`."""
    gap = paired_difference(better, worse) if direction(metric) > 0 else paired_difference(worse, better)
    amount, written = _amount(metric, gap.value, difference=True), Notation.of(metric, gap.value)
    if gap.seeds == 1:
        return f"{amount} under one seed, which may be chance"
    low, high = gap.value - gap.margin, gap.value + gap.margin
    interval = f"{LEVEL:.0%} interval {written(low)} to {written(high)}, {gap.seeds} paired seeds"
    return f"{amount} ({interval})" + ("" if low > 0 else ", so these seeds do not tell them apart")


def _lead(study: Study, setting: Setting) -> str:
    """How the best method of a setting compares with the next, and with the last."""
    metric, ranked = study.headline, _whole(study, setting)
    if len(ranked) < 2:
        return ""
    (first, best), *rest = ranked.items()
    tied = [first, *(method for method, values in rest if values.equals(best))]
    behind = [(study.printed[method], values) for method, values in rest if method not in tied]
    place = f"At {setting.phrase}, " if setting.labels else ""
    verb = "has" if len(tied) == 1 else "share"
    figure = f"{study.names.in_prose(metric)}, {_amount(metric, best.mean())}"
    sentences = [f"{place}{listed(study.printed[method] for method in tied)} {verb} the best {figure}."]
    for rank, (name, values) in zip(("next", "last"), behind[:1] + behind[1:][-1:], strict=False):
        sentences.append(f"{name} is {rank}, behind by {_gap(metric, best, values)}.")
    if absent := [study.printed[method] for method in study.methods(setting.runs) if method not in ranked]:
        sentences.append(f"Not ranked, for runs without this figure: {listed(absent)}.")
    return " ".join(sentences)


def _trend(study: Study, axis: str) -> str:
    """From the first value of an axis to its last, with the other axes at their first."""
    others = study.settings([other for other in study.conditions if other != axis])[0]
    ends = [replace(others, labels=labels, runs=runs) for labels, runs in study.split(others.runs, [axis])]
    first, last, metric = _whole(study, ends[0]), _whole(study, ends[-1]), study.headline
    changes = [
        f"{_amount(metric, first[method].mean())} to {_amount(metric, last[method].mean())} "
        f"for {study.printed[method]}"
        for method in study.methods()
        if method in first and method in last
    ]
    if len(ends) < 2 or not changes:
        return ""
    start, end = (study.names.value(each.labels[axis]) for each in (ends[0], ends[-1]))
    place = f" at {others.phrase}" if others.labels else ""
    return (
        f"As {study.names.in_prose(axis)} goes from {start} to {end}{place}, "
        f"{study.names.in_prose(metric)} goes from {listed(changes)}."
    )


def findings(study: Study) -> list[str]:
    """Sentences on the headline figure."""
    if not study.knows(study.headline):
        return []
    if isinstance(study.result, RunResult):
        figures = [
            f"{study.names.in_prose(metric)} {_amount(metric, study.result.summary[metric])}"
            for metric in ("accuracy", "loss", "bias", "consensus_distance", "chunk_aoi", "bytes_sent")
            if study.knows(metric)
        ]
        return [f"It ends with {listed(figures)}."]
    settings = study.settings()
    shown = settings if len(settings) <= MOST_SETTINGS else [settings[0], settings[-1]]
    sentences = list(filter(None, (_lead(study, setting) for setting in shown)))
    if sentences and shown is not settings:
        sentences[-1] += f" The tables have all {len(settings):,} settings."
    sentences += filter(None, (_trend(study, axis) for axis in study.conditions[:MOST_SETTINGS]))
    if sentences and study.is_provisional(study.runs):
        sentences.append("Some of this rests on a provisional choice.")
    return list(filter(None, [*sentences, bias_caveat(study, study.headline)])) if sentences else []
