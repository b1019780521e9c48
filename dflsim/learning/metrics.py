"""Models' scores on held-out rows, and the further metrics that a scenario can ask for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PrivateAttr, WithJsonSchema
from torch import Tensor

from dflsim.components import Component
from dflsim.errors import InputError
from dflsim.learning.data import DataShape, Task
from dflsim.learning.own_code import blaming, of_outputs_and_targets, with_object_as_plugin

Floats = NDArray[np.float64]

TAKEN_NAMES = (
    *("accuracy", "loss", "train_loss", "gradient_norm", "consensus_distance", "auc", "bias", "update_gain"),
    *("format", "status", "error", "folder", "seed", "selected", "provisional", "parameters", "device"),
    *(
        "versions",
        "warnings",
        "files",
        "wall_seconds",
        "classes",
        "node",
        "test_rows",
        "samples",
        "period",
        "influence",
    ),
)
"""Figures and columns of the results that a user's own might be called."""


@dataclass(frozen=True)
class Scores:
    """Each has a row for each node. For tokens, every scored position counts as a row of the data."""

    task: Task
    loss: Floats
    """Mean over rows."""
    correct: Floats
    """Rows that the model gets right, by class or label."""
    predicted: Floats
    """Rows that it puts in each class. Counted only if a metric asks."""
    actual: NDArray[np.int64]
    """Rows that are in each class, for all nodes. There are no classes in a regression."""
    count: int
    """All rows."""
    figures: dict[str, Floats] = field(default_factory=dict)
    """Further figures, by their columns' names."""

    @property
    def rows(self) -> NDArray[np.int64]:
        """Those on which each class or label is judged."""
        return np.full_like(self.actual, self.count) if self.task == "multilabel" else self.actual

    @property
    def accuracy(self) -> Floats:
        return self.correct.sum(1) / self.rows.sum() if len(self.rows) else np.full(len(self.loss), np.nan)


def as_number(value: Any) -> float | None:
    """A number, or the one in a tensor or an array."""
    if isinstance(value, Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) else None


class Metric(Component, family="metric"):
    """A further score of each node's model. Your own is a function of (outputs, targets) over all rows."""

    default_kind: ClassVar[str] = "f1"
    counts_predictions: ClassVar[bool] = False

    name: str | None = Field(None, min_length=1)
    """Its column. Default: the name of its kind or its function."""

    @property
    def column(self) -> str:
        return self.name or self.kind.rpartition(":")[2].rpartition(".")[2].strip("<>")

    def check(self, shape: DataShape) -> None:
        """Raises InputError if it has no meaning for these data."""

    def of_scores(self, scores: Scores) -> Floats:
        raise NotImplementedError

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return with_object_as_plugin(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        metric = OwnMetric.model_validate(settings)
        metric._function = of_outputs_and_targets(target, metric.model_extra or {})
        return metric


class F1(Metric, kind="f1"):
    """The F1 score, as scikit-learn defines it."""

    counts_predictions = True

    average: Literal["macro", "weighted", "micro", "binary"] = "macro"
    """Over classes equally, by their rows, or over all decisions at once; binary is that of class 1."""

    def check(self, shape: DataShape) -> None:
        if shape.regression:
            raise InputError("eval.metrics: f1 needs labels, and the task is a regression")
        if self.average == "binary" and shape.outputs != (1 if shape.task == "multilabel" else 2):
            raise InputError("eval.metrics: a binary f1 needs two classes, or one label")

    def of_scores(self, scores: Scores) -> Floats:
        # A model may have outputs for more classes than the data have.
        spare, multilabel = scores.predicted.shape[1] - len(scores.actual), scores.task == "multilabel"
        actual, correct = np.pad(scores.actual, (0, spare)), np.pad(scores.correct, ((0, 0), (0, spare)))
        sizes = scores.predicted + actual
        # A label's right rows are its true positives and its true negatives.
        found = (correct - scores.count + sizes) / 2 if multilabel else correct
        by_class = 2 * found / np.maximum(sizes, 1)
        match self.average:
            case "binary":
                return by_class[:, 0 if multilabel else 1]
            case "micro":
                return 2 * found.sum(1) / np.maximum(sizes.sum(1), 1)
            case "weighted":
                return by_class @ actual / max(actual.sum(), 1)
        return by_class.mean(1) if multilabel else by_class.sum(1) / np.count_nonzero(sizes, axis=1)


class Perplexity(Metric, kind="perplexity"):
    """The exponential of the mean cross-entropy."""

    def check(self, shape: DataShape) -> None:
        if shape.task not in ("classes", "tokens"):
            raise InputError(f"eval.metrics: perplexity is for classes and tokens, not {shape.task}")

    def of_scores(self, scores: Scores) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(scores.loss)


class OwnMetric(Metric):
    """Its keys, apart from `name`, are the arguments of the user's class or function."""

    model_config = ConfigDict(extra="allow")

    _function: Callable[..., Any] = PrivateAttr()

    def of_outputs(self, outputs: Tensor, targets: Tensor) -> float:
        # Libraries raise on the outputs of a model that has diverged, and that is no fault of the metric.
        if not outputs.amax().isfinite():
            return math.nan
        shapes = f"outputs of shape {list(outputs.shape)} and targets of shape {list(targets.shape)}"
        with blaming(f"eval.metrics: {self.column} fails on {shapes}"):
            value = self._function(outputs, targets)
        if (number := as_number(value)) is None:
            found = f"shape {list(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise InputError(f"eval.metrics: {self.column} must return one number, not {found}")
        return number


def _listed(metrics: Any) -> Any:
    """A mapping from Python gives each function's name."""
    if (
        isinstance(metrics, dict)
        and metrics
        and "kind" not in metrics
        and all(map(callable, metrics.values()))
    ):
        return [{"kind": function, "name": name} for name, function in metrics.items()]
    return metrics if isinstance(metrics, list | tuple) else [] if metrics is None else [metrics]


def _named_apart(metrics: list[Metric]) -> list[Metric]:
    columns = [metric.column for metric in metrics]
    for at, column in enumerate(columns):
        if column in (*TAKEN_NAMES, *columns[:at]) or column.startswith(("val_", "own_")):
            raise ValueError(name_is_taken(column))
    return metrics


def name_is_taken(column: str) -> str:
    return f"the column '{column}' is taken; give this metric another, as {{kind: ..., name: my_{column}}}"


_ONE = [{"type": "string"}, {"type": "object"}]
_WRITTEN = WithJsonSchema({"anyOf": [{"type": "array", "items": {"anyOf": _ONE}}, *_ONE]})
Metrics = Annotated[list[Metric], BeforeValidator(_listed), AfterValidator(_named_apart), _WRITTEN]
