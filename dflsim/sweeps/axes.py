"""A sweep's axes: each a series of labelled choices, and each choice a set of overrides."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dflsim.components import Written
from dflsim.errors import InputError, suggestion
from dflsim.results.sweep import Label
from dflsim.scenario.overrides import Override

RESERVED = {
    *("seed", "status", "error", "folder", "selected", "provisional", "versions"),
    *("accuracy", "loss", "auc", "bias", "time"),
}
"""Columns of the sweep's tables, which an axis cannot be named after."""


@dataclass(frozen=True, eq=False)
class Choice:
    label: Label
    given: Any
    """The value, or the bundle's label, as it was written."""
    overrides: list[Override]


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    choices: list[Choice]
    bundled: bool

    @property
    def labels(self) -> list[Label]:
        return [choice.label for choice in self.choices]

    def matching(self, wanted: Any) -> list[Choice]:
        """The choices that an `exclude` entry means: by value, label or kind, or a list of those."""
        found = [each for each in self.choices if _text(wanted) in (_text(each.label), _kind(each.given))]
        found = found or [each for each in self.choices if _is_number(wanted) and wanted == each.label]
        if not found and isinstance(wanted, list):
            return [choice for each in wanted for choice in self.matching(each)]
        if not found:
            hint = suggestion(_text(wanted), map(_text, self.labels))
            raise sweep_error(wanted, "exclude", f"{self.name} has no value '{_text(wanted)}'; {hint}")
        return found


def sweep_error(near: Any, key: str, problem: str) -> InputError:
    """An error at the line where `near` was written."""
    return InputError(f"{near.place + ': ' if isinstance(near, Written) else ''}sweep.{key}: {problem}")


def make_axis(name: str, given: Any) -> Axis:
    key = f"axes.{name}"
    if name in RESERVED:
        advice = "list seeds under sweep.seeds" if name == "seed" else "use a full key, or another name"
        raise sweep_error(name, key, f"'{name}' is a column of the results; {advice}")
    if isinstance(given, dict):
        values, bundles = list(given), list(given.values())
        if not all(isinstance(bundle, dict | None) for bundle in bundles):
            raise sweep_error(name, key, "each label needs a set of overrides, such as fast: {train.lr: 0.1}")
    elif isinstance(given, Iterable) and not isinstance(given, str):
        values = [each.item() if isinstance(each, np.generic) else each for each in given]
        bundles = [{name: value} for value in values]
    else:
        raise sweep_error(name, key, f"expected a list of values, such as [{_text(given)}]")
    if not values:
        raise sweep_error(name, key, "an axis needs at least one value")
    labels = values if all(map(_is_number, values)) else [_text(value) for value in values]
    choices: dict[Label, Choice] = {}
    for label, value, bundle in zip(labels, values, bundles, strict=True):
        if label == "" or label in choices:
            problem = f"two values are both labelled '{label}'" if label != "" else "a label is empty"
            raise sweep_error(name, key, f"{problem}; drop one, or write the axis as a mapping of labels")
        overrides = [Override.of(path, each) for path, each in (bundle or {}).items()]
        for override in overrides:
            if override.path[0] in ("seed", "sweep", "extends"):
                raise sweep_error(name, key, f"an axis cannot set {override.path[0]}")
        choices[label] = Choice(label, value, overrides)
    return Axis(str(name), list(choices.values()), isinstance(given, dict))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _kind(value: Any) -> str | None:
    return _text(value["kind"]) if isinstance(value, dict) and "kind" in value else None


def _text(value: Any) -> str:
    """A value in few characters, such as `dflaa(tau=2)`."""
    match value:
        case dict():
            keys = ", ".join(f"{key}={_text(each)}" for key, each in value.items() if key != "kind")
            return f"{_kind(value)}({keys})" if _kind(value) and keys else _kind(value) or keys or "{}"
        case list() | tuple():
            return f"[{', '.join(map(_text, value))}]"
        case None | bool():
            return json.dumps(value)
        case str() | int() | float() | Path():
            return str(value)
    return getattr(value, "__name__", None) or getattr(value, "name", None) or type(value).__name__
