"""Sorts runs into methods and settings, so that what is averaged differs in nothing but the seed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from dflsim.errors import InputError, suggestion
from dflsim.report.names import Labels, Names, NothingToPlot, label_text, refuse_misspelt, unknown
from dflsim.report.panels import kinds_of
from dflsim.report.sheet import Size
from dflsim.report.style import Look
from dflsim.results.files import read_table
from dflsim.results.run import SCENARIO, RunResult
from dflsim.results.sweep import WITH_RESULTS, Label, SweepResult
from dflsim.scenario.schema import Scenario
from dflsim.scenario.yaml_text import read_yaml

Result = RunResult | SweepResult
Where = Mapping[str, Any] | None

METHOD_SECTIONS = ("aggregator", "compression")
MOST_PANELS = 12


@dataclass(frozen=True)
class Setting:
    """One value of each axis that is not part of the method, and the runs there."""

    labels: dict[str, Label]
    runs: pd.DataFrame
    title: str
    """For a panel."""
    phrase: str
    """For a sentence."""


def blank(column: pd.Series) -> pd.Series:
    """Where an axis does not apply."""
    return column.isna() | (column == "")


def is_bundle(axis: str) -> bool:
    return axis.partition(".")[0] not in Scenario.model_fields


def bundle_scenarios(sweep: SweepResult, bundle: str) -> dict[Label, Mapping[str, Any]]:
    """By label, those of runs that differ only in this bundle."""
    runs = sweep.runs[sweep.runs["status"].isin(WITH_RESULTS)]
    if runs.empty:
        return {}
    groups = runs.groupby([*(axis for axis in sweep.axes if axis != bundle), "seed"], dropna=False)
    most = max((group for _, group in groups), key=len)
    return {
        label: read_yaml(sweep.folder / folder / SCENARIO)
        for label, folder in zip(most[bundle], most["folder"], strict=True)
    }


def _changes_the_method(sweep: SweepResult, bundle: str) -> bool:
    scenarios = list(bundle_scenarios(sweep, bundle).values())
    return any(each[section] != scenarios[0][section] for each in scenarios for section in METHOD_SECTIONS)


def method_axes(sweep: SweepResult) -> list[str]:
    """The axes whose combinations are the methods: those that get a colour, and are compared in pairs."""
    free = [axis for axis in sweep.axes if axis not in sweep.tuned]
    named = [axis for axis in free if isinstance(sweep.axes[axis][0], str)]

    def is_method(axis: str) -> bool:
        if is_bundle(axis):
            return axis == "method" or _changes_the_method(sweep, axis)
        return axis.partition(".")[0] in METHOD_SECTIONS

    if methods := list(filter(is_method, named)):
        return sorted(methods, key=lambda axis: ("." in axis, axis == "compression"))
    tweaks = [axis for axis in free if axis.partition(".")[0] in METHOD_SECTIONS]
    return sorted(tweaks or named or free, key=lambda axis: len(sweep.axes[axis]))[:1]


class Study:
    """A sweep, or a run as a sweep of one. With `all_settings`, runs that `select` passed over count too."""

    def __init__(
        self,
        result: Result,
        where: Where = None,
        size: Size = None,
        labels: Labels = None,
        all_settings: bool = False,
    ) -> None:
        if not isinstance(result, Result):
            raise InputError(f"expected a result, as dflsim.load gives it, not a {type(result).__name__}")
        self.result, self.where, self.size, self.names = result, dict(where or {}), size, Names(labels)
        self.axes: dict[str, list[Label]] = {}
        self.method_axes: list[str] = []
        self.tuned: list[str] = []
        if isinstance(result, SweepResult):
            runs, self.axes, self.method_axes = result.runs, result.axes, method_axes(result)
            if not all_settings and not set(result.tuned) & set(self.where):
                self.tuned = result.tuned
        else:
            figures = {name: np.nan if each is None else each for name, each in result.summary.items()}
            runs = pd.DataFrame(
                [figures | {"seed": result.scenario["seed"], "selected": True, "provisional": False}]
            )
        self.conditions = [axis for axis in self.axes if axis not in self.method_axes + self.tuned]
        names = [self._method_names(row) for row in runs.to_dict("records")]
        self._method = pd.Series([name for name, _ in names], runs.index)
        self.printed = {name: self.names.own.get(name, printed) for name, printed in names}
        # Numbered before any run is filtered out, so that a method looks the same in every slice.
        self.looks = {name: Look.numbered(index) for index, name in enumerate(self._method.unique())}
        self.runs = self._narrowed(runs[runs["selected"]] if self.tuned else runs)
        self._metrics: dict[str, pd.DataFrame] = {}
        self._load = functools.lru_cache(4 * MOST_PANELS)(RunResult.load)

    def label(self, axis: str, cell: Any) -> Label | None:
        """As the axis has it: a table may have turned 10 into 10.0."""
        return next((label for label in self.axes[axis] if label == cell), None)

    def _method_names(self, row: Mapping[Any, Any]) -> tuple[str, str]:
        """As the scenario spells it, and as it is printed."""
        if isinstance(self.result, RunResult):
            kinds = kinds_of(self.result)
            return " + ".join(kinds), " + ".join(map(self.names.value, kinds))
        spelt: list[str] = []
        printed: list[str] = []
        for axis in self.method_axes:
            if (label := self.label(axis, row[axis])) is not None:
                plain = not spelt and "." not in axis and isinstance(label, str)
                spelt.append(str(label) if plain else f"{axis} = {label_text(label)}")
                printed.append(self.names.value(label) if plain else self.names.setting(axis, label))
        return ", ".join(spelt) or "as in the scenario", ", ".join(printed) or "as in the scenario"

    def require_axis(self, axis: str) -> None:
        if axis not in self.axes:
            hint = suggestion(axis, self.axes) if self.axes else "there is none"
            raise InputError(f"'{axis}' is not an axis; {hint}")

    def require(self, metric: str) -> None:
        refuse_misspelt(metric, self.runs.select_dtypes("number"))
        if not self.knows(metric):
            unreached = metric.endswith("_to_target") and metric in self.runs and self.knows("accuracy")
            raise NothingToPlot("no run reached the target" if unreached else unknown(metric))

    def varies(self, axis: str) -> bool:
        return self.runs[axis][~blank(self.runs[axis])].nunique() > 1

    def _narrowed(self, runs: pd.DataFrame) -> pd.DataFrame:
        choices = self.axes | {"seed": runs["seed"].unique().tolist()}
        for axis, wanted in self.where.items():
            if axis not in choices:
                raise InputError(f"where: '{axis}' is not an axis; {suggestion(str(axis), choices)}")
            labels = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
            for label in labels:
                if label not in choices[axis]:
                    hint = suggestion(str(label), map(str, choices[axis]))
                    raise InputError(f"where: {axis} has no value {label!r}; {hint}")
            runs = runs[runs[axis].isin(labels) | blank(runs[axis])]
        if runs.empty:
            raise InputError(f"where: no run matches {self.where}")
        return runs

    def methods(self, runs: pd.DataFrame | None = None) -> dict[str, pd.DataFrame]:
        """The runs of each method that has any, in the sweep's order."""
        runs = self.runs if runs is None else runs
        names = self._method.loc[runs.index].to_numpy()
        return {name: runs[names == name] for name in self.looks if name in names}

    def settings(self, axes: Sequence[str] | None = None) -> list[Setting]:
        """A run to which an axis does not apply, such as a baseline, is at each of that axis's values."""
        axes = self.conditions if axes is None else axes
        found = {}
        for labels, runs in self.split(self.runs, axes):
            applied = {axis: label for axis, label in labels.items() if not blank(runs[axis]).all()}
            title = "\n".join(self.names.setting(axis, label) for axis, label in applied.items())
            found[tuple(runs.index)] = Setting(applied, runs, title, self.names.settings_in_prose(applied))
        return list(found.values())

    def split(
        self, runs: pd.DataFrame, axes: Sequence[str]
    ) -> Iterator[tuple[dict[str, Label], pd.DataFrame]]:
        """The runs at each combination of the axes. Lacking an axis of the method is a method of its own."""
        if not axes:
            yield {}, runs
            return
        column = runs[axes[0]]
        present, lacks, is_method = set(column), blank(column), axes[0] in self.method_axes
        values = [label for label in self.axes[axes[0]] if label in present]
        parts = {label: (column == label) if is_method else (column == label) | lacks for label in values}
        if not values or (is_method and lacks.any()):
            parts[""] = lacks
        for label, chosen in parts.items():
            for labels, part in self.split(runs[chosen], axes[1:]):
                yield {axes[0]: label} | labels, part

    def metrics(self, runs: pd.DataFrame) -> list[pd.DataFrame]:
        """Of those of the runs that have results."""
        if isinstance(self.result, RunResult):
            return [self.result.metrics] * len(runs)
        folders = runs["folder"][runs["status"].isin(WITH_RESULTS)]
        for folder in set(folders) - set(self._metrics):
            self._metrics[folder] = read_table(self.result.folder / folder / "metrics.csv")
        return [self._metrics[folder] for folder in folders]

    def run(self, row: pd.Series) -> RunResult:
        if isinstance(self.result, RunResult):
            return self.result
        return self._load(self.result.folder / row["folder"])

    def scores(self, runs: pd.DataFrame) -> list[str]:
        """The figures that `select` goes by: two where only some of the runs are regressions."""
        assert isinstance(self.result, SweepResult)
        complete = runs[runs["status"] == "complete"]
        tasks = complete.groupby(complete.reindex(columns=["val_accuracy"])["val_accuracy"].isna())
        parts = [part for _, part in tasks] or [runs]
        return list(dict.fromkeys(self.result.criterion.for_runs(part)[0] for part in parts))

    def is_provisional(self, runs: pd.DataFrame) -> bool:
        """Whether these runs are shown because of a choice that may still change."""
        return bool(self.tuned) and bool(runs["provisional"].any())

    @property
    def learning(self) -> str:
        """The figure of the learning curves."""
        return "loss" if self.headline == "loss" else "accuracy"

    @functools.cached_property
    def own_figures(self) -> list[str]:
        """Those that `eval.metrics` and callbacks add, as the first run of each method lists them."""
        firsts = [runs[runs["status"] == "complete"] for runs in self.methods().values()]
        listed = [self.run(runs.iloc[0]).summary.get("own_figures", []) for runs in firsts if len(runs)]
        return list(filter(self.knows, dict.fromkeys(chain(["own_accuracy"], *listed))))

    def knows(self, metric: str) -> bool:
        return metric in self.runs and bool(self.runs[metric].notna().any())

    @property
    def headline(self) -> str:
        """The figure that methods are ranked by."""
        return next(filter(self.knows, ("accuracy", "loss", "bias", "chunk_aoi", "mean_aoi")), "accuracy")


def finals(runs: pd.DataFrame, metric: str) -> pd.Series:
    """The known values of the complete runs, by seed."""
    counted = (runs["status"].to_numpy() == "complete") & np.isfinite(values := runs[metric].to_numpy(float))
    return pd.Series(values[counted], runs["seed"].to_numpy()[counted])


def fitting(settings: list[Setting]) -> tuple[list[Setting], str]:
    """As many as a figure has room for, and a note if that is not all of them."""
    shown = settings
    for axis in reversed(list(settings[0].labels)[1:]):
        if len(shown) > MOST_PANELS:
            first = settings[0].labels[axis]
            shown = [setting for setting in shown if setting.labels.get(axis, first) == first]
    if len(shown) > MOST_PANELS:
        shown = [shown[index] for index in np.linspace(0, len(shown) - 1, MOST_PANELS).astype(int)]
    return shown, f"Only {len(shown)} of {len(settings)} settings are shown." * (shown is not settings)
