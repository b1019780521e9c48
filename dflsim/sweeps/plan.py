"""Expands a sweep into its runs, and validates them all before any starts."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.learning.datasets import reading_once
from dflsim.results.selection import Criterion
from dflsim.results.sweep import Label
from dflsim.scenario.build import check
from dflsim.scenario.estimate import Estimate, estimate
from dflsim.scenario.loading import Document
from dflsim.scenario.overrides import Override
from dflsim.scenario.plain import resolved
from dflsim.scenario.problems import UnknownKey, validated
from dflsim.scenario.schema import Scenario
from dflsim.scenario.sweep_settings import BEST, SweepSettings
from dflsim.sweeps.axes import Axis, Choice, make_axis, sweep_error

MAX_RUNS = 10_000
"""Cells times seeds, counted before exclusions."""

Combination = dict[Axis, Choice]


@dataclass(frozen=True, eq=False)
class Cell:
    """One combination of the axes, under one seed."""

    labels: dict[str, Label]
    """Only of the axes that apply to it."""
    scenario: Scenario
    estimate: Estimate

    @property
    def title(self) -> str:
        return _title({**self.labels, "seed": self.scenario.seed})


@dataclass(frozen=True)
class Plan:
    axes: dict[str, list[Label]]
    tuned: list[str]
    criterion: Criterion
    cells: list[Cell]


@reading_once()
def plan_sweep(document: Document, train: bool) -> Plan:
    settings = validated(SweepSettings, document.sweep or {}, document.source, "sweep")
    axes = {
        str(name): make_axis(name, _written(document, "axes")[name]) for name in _written(document, "axes")
    }
    excluded = [_exclusion(entry, axes) for entry in _written(document, "exclude")]
    tuned = (
        [_named(name, axes, "select.over").name for name in settings.select.over] if settings.select else []
    )
    seeds: list[int | None] = [*dict.fromkeys(settings.seeds)] if settings.seeds else [None]
    for override in document.overrides:  # Setting a swept key narrows the sweep to that value.
        if override.key == "seed":
            seeds = [None]
        for name, axis in axes.items():
            if not axis.bundled and (stated := override.stated_at(tuple(name.split(".")))):
                axes[name] = make_axis(name, stated)
    count = len(seeds) * math.prod(len(axis.choices) for axis in axes.values())
    if count > MAX_RUNS:
        raise InputError(
            f"{document.source}: sweep: {count:,} runs is past the limit of {MAX_RUNS:,}; split it"
        )
    scenarios = list(_scenarios(document, list(axes.values()), excluded))
    _review_overruled(document, list(axes.values()), scenarios)
    if tuned and not train:
        warnings.warn("sweep.select is ignored, since nothing is trained", ScenarioWarning, stacklevel=2)
        tuned = []
    criterion = Criterion()
    if tuned and settings.select:
        criterion = Criterion(settings.select.by, settings.select.prefers_lowest)
        if criterion.by in (None, *BEST) and not all(
            scenario.data.has_validation() for _, scenario in scenarios
        ):
            raise InputError(f"{document.source}: sweep.select: it needs data.validation, such as 0.1")
    cells = [
        _checked(
            labels, scenario if seed is None else scenario.model_copy(update={"seed": seed}), train, document
        )
        for seed in seeds
        for labels, scenario in scenarios
    ]
    if criterion.by == "val_accuracy" and any(map(_is_regression, cells)):
        raise InputError(
            f"{document.source}: sweep.select.by: a regression has no val_accuracy; use val_loss"
        )
    used = {name: {cell.labels.get(name) for cell in cells} for name in axes}
    labels = {name: [each for each in axes[name].labels if each in used[name]] for name in axes}
    return Plan(labels, tuned, criterion, cells)


def _is_regression(cell: Cell) -> bool:
    return cell.scenario.data.shape(cell.estimate.nodes).regression


def _written(document: Document, key: str) -> Any:
    """A part of the sweep as it was written, since validation drops the keys' line numbers."""
    return (document.sweep or {}).get(key, {})


def _named(name: str, axes: dict[str, Axis], key: str) -> Axis:
    if name not in axes:
        raise sweep_error(name, key, f"'{name}' is not an axis; {suggestion(name, axes)}")
    return axes[name]


def _exclusion(entry: dict[str, Any], axes: dict[str, Axis]) -> dict[str, list[Label]]:
    return {
        name: [choice.label for choice in _named(name, axes, "exclude").matching(wanted)]
        for name, wanted in entry.items()
    }


def _scenarios(
    document: Document, axes: list[Axis], excluded: list[dict[str, list[Label]]]
) -> Iterator[tuple[dict[str, Label], Scenario]]:
    """Each distinct combination of the labels that apply, with its scenario."""
    seen: set[tuple[Any, ...]] = set()
    applied: set[str] = set()
    refused: dict[str, UnknownKey] = {}
    for choices in itertools.product(*(axis.choices for axis in axes)):
        combination = dict(zip(axes, choices, strict=True))
        labels = {axis.name: choice.label for axis, choice in combination.items()}
        if any(all(labels[name] in entry[name] for name in entry) for entry in excluded):
            continue
        overrides = _overrides(document, combination)
        try:
            scenario, skipped = _applying_what_fits(document, overrides)
        except InputError as error:
            raise InputError(f"{error} (in the cell {_title(labels)})" if labels else str(error)) from None
        applied |= {override.key for override in overrides} - skipped.keys()
        refused = skipped | refused
        labels = {axis.name: labels[axis.name] for axis in axes if axis.bundled or axis.name not in skipped}
        if (identifying := tuple(labels.items())) not in seen:
            seen.add(identifying)
            yield labels, scenario
    if unused := [error for key, error in refused.items() if key not in applied]:
        raise InputError(f"{unused[0]} (no cell of the sweep has this key)") if axes else unused[0]
    if not seen:
        raise InputError(f"{document.source}: sweep.exclude: it drops every cell")


def _overrides(document: Document, combination: Combination) -> list[Override]:
    """The axes' overrides, and then those of `--set`, which win wherever both spell a value out."""
    swept = [(axis, override) for axis, choice in combination.items() for override in choice.overrides]
    for (first, outer), (second, inner) in itertools.permutations(swept, 2):
        if first is not second and outer.stated_at(inner.path):
            both = f"both {first.name} and {second.name} set {inner.key}"
            raise sweep_error(inner.path[0], "axes", f"{both}; keep it in one of them")
    given = list({override.key: override for override in document.overrides}.values())
    # Longer paths apply later, so they would undo a `--set` of their section.
    kept = [
        own
        for _, own in swept
        if not any(each.path != own.path and each.stated_at(own.path) for each in given)
    ]
    return kept + given


def _review_overruled(
    document: Document, axes: list[Axis], scenarios: list[tuple[dict[str, Label], Scenario]]
) -> None:
    """Says where `--set` overrules part of an axis's values, and refuses to leave two of them the same."""
    for axis, given in itertools.product(axes, document.overrides):
        overruled = {
            choice.label for choice in axis.choices if any(_overrules(given, own) for own in choice.overrides)
        }
        if not overruled:
            continue
        alike: dict[str, Label] = {}
        for labels, scenario in scenarios:
            label = labels.get(axis.name, "")
            first = alike.setdefault(repr((labels | {axis.name: ""}, _sorted(resolved(scenario)))), label)
            if first != label and overruled & {first, label}:
                problem = f"setting {given.key} makes {first} and {label} the same; change the axis instead"
                raise sweep_error(given.path[0], f"axes.{axis.name}", problem)
        where = ", ".join(str(label) for label in axis.labels if label in overruled)
        message = f"{given.key} is set for every cell, which overrules what {axis.name} sets in {where}"
        warnings.warn(message, ScenarioWarning, stacklevel=2)


def _overrules(given: Override, own: Override) -> bool:
    if given.path == own.path and own.stated_at((*own.path, "kind")) == [given.value]:
        return False  # Naming the present kind changes nothing.
    # Values may hold arrays, which `==` cannot compare.
    return any(
        repr(stated) != repr(inner.value)
        for outer, inner in ((own, given), (given, own))
        for stated in outer.stated_at(inner.path)
    )


def _sorted(value: Any) -> Any:
    return (
        [(key, _sorted(value[key])) for key in sorted(value, key=str)] if isinstance(value, dict) else value
    )


def _applying_what_fits(
    document: Document, overrides: list[Override]
) -> tuple[Scenario, dict[str, UnknownKey]]:
    """The scenario without the overrides whose key its kinds lack, and the error that each of those gave."""
    skipped: dict[str, UnknownKey] = {}
    while True:
        kept = [override for override in overrides if override.key not in skipped]
        try:
            return document.scenario(kept), skipped
        except UnknownKey as error:
            culprits = [each.key for each in kept if each.path[: len(error.path)] == error.path]
            if not culprits:
                raise
            skipped |= dict.fromkeys(culprits, error)


def _checked(labels: dict[str, Label], scenario: Scenario, train: bool, document: Document) -> Cell:
    try:
        cell = Cell(labels, scenario, estimate(scenario, train))
        check(scenario)
    except InputError as error:
        where = f" (in the cell {_title(labels)})" if labels else ""
        raise InputError(f"{document.source}: {error}{where}") from None
    return cell


def _title(labels: dict[str, Any]) -> str:
    return ", ".join(f"{name}={label}" for name, label in labels.items())
