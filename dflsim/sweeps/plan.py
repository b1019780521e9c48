"""Expands a sweep into its runs, and validates them all before any starts."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.results.sweep import Label
from dflsim.scenario.build import check
from dflsim.scenario.estimate import Estimate, estimate
from dflsim.scenario.loading import Document
from dflsim.scenario.overrides import Override
from dflsim.scenario.problems import UnknownKey, validated
from dflsim.scenario.schema import Scenario
from dflsim.scenario.sweep_settings import SweepSettings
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
    cells: list[Cell]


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
        elif override.key in axes and not axes[override.key].bundled:
            axes[override.key] = make_axis(override.key, [override.value])
    count = len(seeds) * math.prod(len(axis.choices) for axis in axes.values())
    if count > MAX_RUNS:
        raise InputError(
            f"{document.source}: sweep: {count:,} runs is past the limit of {MAX_RUNS:,}; split it"
        )
    scenarios = list(_scenarios(document, list(axes.values()), excluded))
    if tuned and not train:
        warnings.warn("sweep.select is ignored, since nothing is trained", ScenarioWarning, stacklevel=2)
        tuned = []
    if tuned and not all(scenario.data.validation for _, scenario in scenarios):
        raise InputError(f"{document.source}: sweep.select: val_accuracy needs data.validation, such as 0.1")
    cells = [
        _checked(
            labels, scenario if seed is None else scenario.model_copy(update={"seed": seed}), train, document
        )
        for seed in seeds
        for labels, scenario in scenarios
    ]
    used = {name: {cell.labels.get(name) for cell in cells} for name in axes}
    return Plan(
        {name: [each for each in axes[name].labels if each in used[name]] for name in axes}, tuned, cells
    )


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
        applied |= overrides.keys() - skipped.keys()
        refused = skipped | refused
        labels = {axis.name: labels[axis.name] for axis in axes if axis.bundled or axis.name not in skipped}
        if (identifying := tuple(labels.items())) not in seen:
            seen.add(identifying)
            yield labels, scenario
    if unused := [error for key, error in refused.items() if key not in applied]:
        raise InputError(f"{unused[0]} (no cell of the sweep has this key)") if axes else unused[0]
    if not seen:
        raise InputError(f"{document.source}: sweep.exclude: it drops every cell")


def _overrides(document: Document, combination: Combination) -> dict[str, Override]:
    owners: dict[str, Axis] = {}
    overrides = {override.key: override for override in document.overrides}
    for axis, choice in combination.items():
        for override in choice.overrides:
            if owners.setdefault(override.key, axis) is not axis:
                both = f"both {owners[override.key].name} and {axis.name} set {override.key}"
                raise sweep_error(override.path[0], "axes", f"{both}; keep it in one of them")
            overrides[override.key] = override
    return overrides


def _applying_what_fits(
    document: Document, overrides: dict[str, Override]
) -> tuple[Scenario, dict[str, UnknownKey]]:
    """The scenario without the overrides whose key its kinds lack, and the error that each of those gave."""
    skipped: dict[str, UnknownKey] = {}
    while True:
        kept = [override for key, override in overrides.items() if key not in skipped]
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
