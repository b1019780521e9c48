"""What a scenario file may hold beyond one run's settings."""

from typing import Annotated, Any, Literal

from pydantic import Field

from dflsim.components import Settings
from dflsim.scenario.schema import Scenario


class SelectSettings(Settings):
    """Reports each combination of the other axes at its own best setting."""

    over: list[str] = Field(min_length=1)
    """The axes to tune."""
    by: Literal["val_accuracy"] = "val_accuracy"
    """The figure to maximise, averaged over seeds. It needs `data.validation`."""


class SweepSettings(Settings):
    """Runs every combination of the axes, under each seed."""

    axes: dict[str, Any] = Field(default={})
    """A dotted key and its list of values, or a name and a mapping of labels to sets of overrides."""
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    """The seeds that every cell runs under. Default: the scenario's own."""
    exclude: list[dict[str, Any]] = Field(default=[])
    """Cells to drop. Each entry maps axes to the value or label that a cell must have to match."""
    select: SelectSettings | None = None


class ScenarioFile(Scenario):
    """A dflsim scenario."""

    extends: str | None = None
    """A scenario, as a path or a bundled name, that this file changes. Sections merge."""
    sweep: SweepSettings | None = None
