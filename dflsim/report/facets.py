"""A panel for each setting, and the notes that say what its means rest on."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from dflsim.report.names import is_percent, label_text
from dflsim.report.sheet import Plot, Sheet
from dflsim.report.statistics import LEVEL, Mean
from dflsim.report.study import Setting, Study, fitting
from dflsim.report.style import SMALL, Look, Style, font_size, key
from dflsim.results.sweep import SweepResult

MOST_LISTED = 8
EMPTY: Style = {"ha": "center", "va": "center", "color": "#777777"}
PROVISIONAL: Style = {"fillstyle": "left", "markerfacecoloralt": "white"}
STOPPED: Style = {"marker": "x", "ms": 5, "mew": 1, "linestyle": "none"}


def listed(phrases: Iterable[str], separator: str = ", ") -> str:
    phrases = list(dict.fromkeys(phrases))
    if any(", " in phrase for phrase in phrases):
        separator = "; "
    more = f"{separator}and {len(phrases) - MOST_LISTED} more" * (len(phrases) > MOST_LISTED)
    return separator.join(phrases[:MOST_LISTED]) + more


def shortfall(runs: pd.DataFrame, known: int, others: str = "unknown") -> str:
    """Why only `known` of the runs give a value, such as `2 of 5 diverged, 1 of 5 failed`."""
    counts = Counter(runs["status"])
    counts[others] = counts.pop("complete", 0) - known
    return ", ".join(f"{count} of {len(runs)} {cause}" for cause, count in counts.items() if count > 0)


def lacking(metric: str) -> str:
    """What a complete run without the figure is."""
    return "short of the target" if metric.endswith("_to_target") else "unknown"


def bias_caveat(study: Study, metric: str) -> str:
    if metric != "bias":
        return ""
    known = study.knows("consensus_distance")
    distance = "See also consensus distance" if known else "Consensus distance is unknown"
    return f"{distance}: nodes that never mix can score a bias of 0."


def seeds_note(seeds: Iterable[int]) -> str:
    counts = sorted(set(seeds))
    if counts in ([], [1]):
        return "One seed, so there is no interval." * len(counts)
    number = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return f"Means over {number} seeds, with {LEVEL:.0%} t intervals{' (none for one seed)' * (1 in counts)}."


def selection_note(study: Study, runs: pd.DataFrame) -> str:
    if not study.tuned:
        return ""
    choices, provisional = [], []
    for method, own in study.methods(runs).items():
        labels = [[study.label(axis, row[axis]) for axis in study.tuned] for _, row in own.iterrows()]
        texts = ["/".join("-" if label is None else label_text(label) for label in each) for each in labels]
        choices.append(f"{study.printed[method]}: {' or '.join(dict.fromkeys(texts))}")
        if study.is_provisional(own):
            provisional.append(study.printed[method])
    score = " or ".join(map(study.names.in_prose, study.scores(runs)))
    tuned = "/".join(map(study.names.in_prose, study.tuned))
    note = f"At the {tuned} with the best {score} ({listed(choices, '; ')})."
    if provisional:
        note += f" The choice is provisional for {listed(provisional)}: not all of the runs have finished."
    return note


class Facets:
    """Whatever draws a mean calls `count`, so that no run goes missing from a figure without a word."""

    def __init__(self, study: Study, settings: list[Setting] | None = None) -> None:
        self.study = study
        self.settings, self._omission = fitting(settings or study.settings())
        last = {list(setting.labels.items())[-1] for setting in self.settings if setting.labels}
        columns = len(last) if 2 <= len(last) <= 4 and len(self.settings) % len(last) == 0 else None
        self.sheet = Sheet([setting.title for setting in self.settings], study.size, columns=columns)
        self._extras: dict[str, Artist] = {}
        self._seeds: list[int] = []
        self._drawn: set[str] = set()
        self._shortfalls: list[str] = []
        self._unknown: list[str] = []

    def __iter__(self) -> Iterator[tuple[Axes, Setting]]:
        return zip(self.sheet.axes, self.settings, strict=True)

    def cells(self) -> Iterator[tuple[Axes, Setting, str, pd.DataFrame]]:
        for axes, setting in self:
            for method, runs in self.study.methods(setting.runs).items():
                yield axes, setting, method, runs

    def count(self, method: str, place: str, runs: pd.DataFrame, known: int, others: str = "unknown") -> None:
        """`known` of these runs gave a value, and the other complete ones are `others`."""
        if known:
            self._drawn.add(method)
        if not known and others == "unknown" and (runs["status"] == "complete").all():
            self._unknown.append(method)
        elif missing := shortfall(runs, known, others):
            name = self.study.printed.get(method, method)
            self._shortfalls.append(f"{name}{place and f' at {place}'}: {missing}")

    def line(self, look: Look, mean: Mean, runs: pd.DataFrame) -> Style:
        return self.point(look, mean, runs) | look.line

    def point(self, look: Look, mean: Mean, runs: pd.DataFrame, *compared: pd.DataFrame) -> Style:
        """The style of a mean: hollow if it lacks some of its runs, half full if their choice may change."""
        self._seeds.append(mean.seeds)
        if any(map(self.study.is_provisional, (runs, *compared))):
            self._extras["rests on a provisional choice"] = key(**Look("#555555").point, **PROVISIONAL)
            return look.point | PROVISIONAL
        if mean.seeds == len(runs):
            return look.point
        self._extras["mean that lacks some runs"] = key(**Look("#555555").point, mfc="white")
        return look.point | {"mfc": "white"}

    def stopped(self, look: Look) -> Style:
        """The style of the last value of a run that did not complete."""
        self._extras["where a run diverged or stopped"] = key(**STOPPED, color="#555555")
        return STOPPED | {"color": look.colour}

    def finish(self, sample: Callable[[Look], Style] | None, *notes: str) -> Plot:
        """`sample` styles the legend's entries. Without it, methods are not listed."""
        study, legend = self.study, list[tuple[str, Artist]]()
        runs = study.runs.loc[sorted({index for setting in self.settings for index in setting.runs.index})]
        if sample is not None:
            absent = set(self._unknown) - self._drawn
            shown = [name for name in study.methods(runs) if name not in absent]
            legend = [(study.printed[name], key(**sample(study.looks[name]))) for name in shown]
        unknown = listed(study.printed.get(name, name) for name in self._unknown)
        remarks = [
            seeds_note(self._seeds),
            *notes,
            selection_note(study, runs),
            self._omission,
            f"Not known for {unknown}." if unknown else "",
            f"Not in the means: {listed(self._shortfalls, '; ')}." * bool(self._shortfalls),
        ]
        if not isinstance(study.result, SweepResult):
            remarks = [*notes, f"Status: {study.result.summary['status']}." * bool(self._shortfalls)]
        for axes in self.sheet.axes:
            if not axes.lines:
                axes.text(
                    0.5, 0.5, "no value", transform=axes.transAxes, size=font_size(share=SMALL), **EMPTY
                )
        return self.sheet.finish([*legend, *self._extras.items()], remarks)


def keep_possible(axes: Axes, which: str, metric: str) -> None:
    """An interval over few seeds may reach far outside what the figure can be."""
    low, high = axes.get_xlim() if which == "x" else axes.get_ylim()
    if is_percent(metric):
        axes.set(**{f"{which}lim": (max(low, -0.02), min(high, 1.02))})
    elif metric == "bias" or metric.endswith(("_to_target", "_aoi")):
        axes.set(**{f"{which}lim": (max(low, -0.02 * high), high)})
