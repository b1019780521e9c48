"""What a scenario file may hold beyond one run's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dflsim.components import Settings
from dflsim.scenario.schema import Scenario

BEST = {"val_accuracy": "highest", "val_loss": "lowest", "val_f1": "highest", "val_perplexity": "lowest"}


class SelectSettings(Settings):
    """Reports each combination of the other axes at its own best setting."""

    over: list[str] = Field(min_length=1)
    """The axes to tune."""
    by: str | None = None
    """The validation figure that decides, averaged over seeds. Default: val_accuracy, or val_loss where the
    task has no accuracy. Both need `data.validation`. A metric NAME of `eval.metrics` is val_NAME."""
    best: Literal["highest", "lowest"] | None = None
    """Which value of `by` wins. A figure of your own needs it."""

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if self.by is None:
            if self.best:
                raise ValueError("best needs by, the figure that it speaks of")
        elif not self.by.startswith("val_"):
            raise ValueError(
                f"by takes a validation figure, such as val_accuracy or val_loss, not '{self.by}'"
            )
        elif self.by not in BEST and self.best is None:
            raise ValueError(
                f"by: {self.by} is not val_accuracy or val_loss, so it needs best: highest or lowest"
            )
        elif self.best and self.best != BEST.get(self.by, self.best):
            raise ValueError(f"the best {self.by} is the {BEST[self.by]}; drop best")
        return self

    @property
    def prefers_lowest(self) -> bool:
        return (self.best or BEST.get(self.by or "")) == "lowest"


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
