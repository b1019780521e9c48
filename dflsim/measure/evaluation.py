"""The learning figures of one evaluation, and what users' callbacks see of it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from dflsim.compute.learner import Learner
from dflsim.compute.local_training import GRADIENT_NORM, LOSS, TRAININGS
from dflsim.core.operations import Version
from dflsim.errors import InputError
from dflsim.learning.metrics import as_number
from dflsim.methods.compression.feedback import RESIDUAL

LEARNING_FIGURES = (
    *("accuracy", "accuracy_std", "accuracy_min", "accuracy_max"),
    *("loss", "loss_std", "consensus_distance"),
)

TRAINING_FIGURES = {"train_loss": LOSS, "gradient_norm": GRADIENT_NORM}

BLOWN_UP = 1e6
"""A run has diverged once its loss is this many times the larger of 1 and its first."""


@dataclass(frozen=True)
class Snapshot:
    """An evaluation, as a callback sees it. Models are copies, so a callback cannot change the run."""

    time: float
    names: Sequence[str]
    """Of the nodes, in node order."""
    metrics: Mapping[str, float]
    """This evaluation's row of metrics.csv."""
    _learner: Learner | None = field(repr=False)
    _models: Sequence[Version] = field(repr=False)

    def _trained(self) -> Learner:
        if self._learner is None:
            raise InputError("a callback asked for a model in a run without training")
        return self._learner

    def weights(self, node: int) -> Tensor:
        """The flat model of the node with this index."""
        return self._trained().store.vector(self._models[node]).clone()

    def model(self, node: int) -> nn.Module:
        """The same as a module, in evaluation mode."""
        return self._trained().module(self._models[node], node)


Callback = Callable[[Snapshot], Mapping[str, float] | None]
"""Called at each evaluation. What it returns becomes columns of metrics.csv, and figures of the summary."""


def own_figures(callbacks: Sequence[Callback], snapshot: Snapshot) -> dict[str, float]:
    figures: dict[str, float] = {}
    for callback in callbacks:
        returned = callback(snapshot)
        if returned is None:
            continue
        if not isinstance(returned, Mapping):
            raise InputError(f"a callback returns a dict of figures or None, not {type(returned).__name__}")
        for name, value in returned.items():
            if name in snapshot.metrics or name in figures:
                raise InputError(f"a callback returned '{name}', which is already a column of the metrics")
            if (number := as_number(value)) is None:
                raise InputError(f"a callback returned a {type(value).__name__} for '{name}', not a number")
            figures[str(name)] = number
    return figures


def score_models(
    learner: Learner, models: Sequence[Version], honest: NDArray[np.bool_]
) -> tuple[dict[str, float], dict[str, Any]]:
    """Figures over the honest nodes, and each node's own. Both are ready for JSON."""
    scores = learner.score(models, learner.test)
    accuracy, loss = scores.accuracy[honest], scores.loss[honest]
    distance = learner.consensus_distance(list(compress(models, honest)))
    with np.errstate(all="ignore"):
        values = (
            accuracy.mean(),
            accuracy.std(),
            accuracy.min(),
            accuracy.max(),
            loss.mean(),
            loss.std(),
            distance,
        )
        figures = dict(zip(LEARNING_FIGURES, map(float, values), strict=True))
        by_node = {"accuracy": scores.accuracy, "loss": scores.loss, **scores.figures}
        figures |= {name: float(each[honest].mean()) for name, each in scores.figures.items()}
        # A vocabulary would make a row for each node and token.
        classes = {} if scores.task == "tokens" else {"classes": scores.correct / scores.rows}
        tally = learner.training_tally()
        trained = honest & (tally[:, TRAININGS] > 0)
        for name, column in TRAINING_FIGURES.items():
            by_node[name] = tally[:, column] / tally[:, TRAININGS]
            figures[name] = float(by_node[name][trained].sum() / trained.sum())
        if own := learner.score_on_own_rows(models):
            tested = honest & (own["test_rows"] > 0)
            figures |= {
                name: float(own[name][tested].sum() / tested.sum()) for name in ("own_accuracy", "own_loss")
            }
            by_node |= own
    if learner.validation is not None:
        scores = learner.score(models, learner.validation)
        for name, each in {"accuracy": scores.accuracy, "loss": scores.loss, **scores.figures}.items():
            figures[f"val_{name}"] = float(each[honest].mean())
    return figures, {name: values.tolist() for name, values in (by_node | classes).items()}


def residual_figures(
    learner: Learner, models: Sequence[Version], nodes: Sequence[int], mismatch: bool, shared_model: bool
) -> dict[str, float]:
    """Means over these nodes, if the method keeps residuals. With a server, clients have a `shared_model`."""
    store = learner.store
    if (residuals := store.states.get(("node", RESIDUAL))) is None or not nodes:
        return {}

    @lru_cache(maxsize=1)
    def gradient_of(version: Version, node: int) -> Tensor:
        return gradient_at(node, store.vector(version).clone())

    def gradient_at(node: int, model: Tensor) -> Tensor:
        return (learner.validation or learner.test).gradient(node, model, learner.counters([node]))

    def mismatch_of(node: int) -> float:
        shifted, scorer = store.vector(models[node]).clone(), 0 if shared_model else node
        shifted[: store.layout.parameters] -= residuals.tensor[node]
        return float(
            (gradient_at(scorer, shifted) - gradient_of(models[node], scorer)).double().square().sum()
        )

    norms = learner.threads.call(lambda: residuals.tensor.norm(dim=1)).cpu().numpy()
    figures = {"residual_norm": float(norms[nodes].mean(dtype=float))}
    if mismatch:
        figures["gradient_mismatch"] = float(
            np.mean(learner.threads.map(mismatch_of, nodes, learner.thread_count))
        )
    return figures


def has_diverged(first: Mapping[str, float], latest: Mapping[str, float]) -> bool:
    return not (
        latest["loss"] <= BLOWN_UP * max(1.0, first["loss"]) and math.isfinite(latest["consensus_distance"])
    )
