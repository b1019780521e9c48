"""The `train` section of a scenario: local steps, the optimizer and its schedule."""

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from dflsim.components import Component, Settings
from dflsim.config.quantities import Quantity, Within, draw
from dflsim.errors import InputError
from dflsim.learning.keywords import check_keywords
from dflsim.learning.objectives import Objective
from dflsim.learning.optimizers import Adam, AdamW, Optimizer, OwnOptimizer, Sgd


class Schedule(Component, family="schedule"):
    """The learning rate over a run. Positions are virtual seconds, or rounds with a server."""

    default_kind = "constant"

    warmup: float = Field(0.0, ge=0)
    """The rate rises linearly from 0 until this position."""

    def rate(self, lr: float, position: float, horizon: float) -> float:
        if position <= self.warmup:
            return lr * position / self.warmup
        return self.decayed(lr, position, (position - self.warmup) / (horizon - self.warmup))

    def decayed(self, lr: float, position: float, progress: float) -> float:
        """The rate after warm-up; `progress` runs from 0 there to 1 at the end."""
        raise NotImplementedError


class Constant(Schedule, kind="constant"):
    """The rate stays at `train.lr`."""

    def decayed(self, lr: float, position: float, progress: float) -> float:
        return lr


class Linear(Schedule, kind="linear"):
    """A straight line down to `final_lr`."""

    final_lr: float = Field(0.0, ge=0)
    """The rate at the end."""

    def decayed(self, lr: float, position: float, progress: float) -> float:
        return lr + (self.final_lr - lr) * progress


class Cosine(Linear, kind="cosine"):
    """Half a cosine down to `final_lr`."""

    def decayed(self, lr: float, position: float, progress: float) -> float:
        return super().decayed(lr, position, (1 - math.cos(math.pi * progress)) / 2)


class Step(Schedule, kind="step"):
    """The rate is multiplied by `factor` at regular positions."""

    every: float = Field(50.0, gt=0)
    """Virtual seconds, or rounds, at each rate."""
    factor: float = Field(0.1, gt=0, le=1)
    """What each drop multiplies the rate by."""

    def decayed(self, lr: float, position: float, progress: float) -> float:
        return lr * self.factor ** (math.ceil(position / self.every) - 1)


DEFAULT_STEPS, MOST_STEPS = 3, 100_000


def _whole_numbers(steps: Any) -> Any:
    """Only what a distribution draws is rounded."""
    if isinstance(steps, dict):
        return steps
    for each in steps if isinstance(steps, list) else [steps]:
        if each % 1:
            raise ValueError(f"must be a whole number, not {each:g}")
    return [int(each) for each in steps] if isinstance(steps, list) else int(steps)


Steps = Annotated[Quantity, Within(1, MOST_STEPS, "1 to 100,000", lists=True), AfterValidator(_whole_numbers)]
Epochs = Annotated[Quantity, Within(1e-9, MOST_STEPS, "above 0, and at most 100,000", lists=True)]

OPTIMIZER_KEYS = ("momentum", "nesterov", "betas", "weight_decay")
ADAMW_DECAY = 0.01


class TrainSettings(Settings):
    """Local training. Optimizer state lasts across gossip steps, and is reset in each server round."""

    optimizer: Optimizer = Field("sgd", validate_default=True)
    """sgd, adam, adamw, or a class such as torch.optim:Adagrad."""
    objective: Objective = Field("standard", validate_default=True)
    """What is minimised: the task's standard loss, or my_file.py:loss."""
    lr: float = Field(0.05, ge=0, le=1e30)
    """Learning rate."""
    steps: Steps | None = DEFAULT_STEPS
    """Minibatches per step or round. A distribution is drawn once for each node, and rounded."""
    epochs: Epochs | None = None
    """In place of steps: passes over the node's own rows, rounded up to whole minibatches."""
    batch_size: int = Field(64, ge=1)
    """Rows per minibatch. The last of an epoch may be short."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """SGD's momentum."""
    nesterov: bool = False
    """Whether SGD's momentum is Nesterov's."""
    betas: tuple[float, float] = (0.9, 0.999)
    """Adam's decay rates."""
    weight_decay: float = Field(0.0, ge=0)
    """L2 penalty, added to the gradient after clipping. Under adamw it is decoupled, and by default 0.01."""
    proximal: float = Field(0.0, ge=0)
    """FedProx's mu: adds mu / 2 |w - w at the start of this local training|^2 to the objective."""
    clip: float | None = Field(None, gt=0)
    """Largest norm of a minibatch's gradient."""
    schedule: Schedule = Field("constant", validate_default=True)
    """How the rate changes over the run."""

    @property
    def moments(self) -> int:
        """Vectors that the optimizer keeps. For a user's class, this is a guess."""
        return int(self.momentum > 0) if isinstance(self.optimizer, Sgd) else 2

    @property
    def coupled_decay(self) -> float:
        """The weight decay that joins the gradient. Other optimizers apply it in their own way."""
        return 0.0 if isinstance(self.optimizer, AdamW | OwnOptimizer) else self.weight_decay

    @property
    def keys_for_a_class(self) -> dict[str, Any]:
        """What an optimizer's class is given of this section: the keys that it takes, and any others set."""
        fields, taken = type(self).model_fields, self._defaults_of_the_class()
        wanted = [key for key in OPTIMIZER_KEYS if key in taken or getattr(self, key) != fields[key].default]
        own = self.optimizer.model_extra or {}
        return {key: getattr(self, key) for key in ("lr", *wanted) if key not in own}

    def _defaults_of_the_class(self) -> dict[str, Any]:
        """The optimizer's own values for the keys of this section, where this section could hold them."""
        if not isinstance(self.optimizer, OwnOptimizer):
            return {"weight_decay": ADAMW_DECAY} if isinstance(self.optimizer, AdamW) else {}
        own, fields = self.optimizer.model_extra or {}, type(self).model_fields
        arguments = inspect.signature(self.optimizer.target).parameters
        values = {key: arguments[key].default for key in OPTIMIZER_KEYS if key in arguments} | own
        found = {}
        for key in values.keys() & {"lr", *OPTIMIZER_KEYS}:
            annotation: Any = Annotated[fields[key].annotation, None, *fields[key].metadata]
            with suppress(ValidationError):
                found[key] = TypeAdapter(annotation).validate_python(values[key])
        return found

    def steps_by_node(self, samples: Sequence[int], seed: int) -> NDArray[np.int64]:
        """The minibatches in each node's local training, given its rows."""
        nodes = np.arange(len(samples))
        if self.epochs is None:
            return np.rint(draw(self.steps or 1, seed, "train.steps", nodes)).astype(np.int64)
        batches = draw(self.epochs, seed, "train.epochs", nodes) * np.ceil(
            np.array(samples) / self.batch_size
        )
        if batches.max() > MOST_STEPS:
            raise InputError(
                f"train.epochs: a node would take {batches.max():,.0f} minibatches at once, "
                f"and the limit is {MOST_STEPS:,}"
            )
        # In floating point, 0.07 times 100 is a little over 7.
        return np.ceil(batches.round(9)).clip(1).astype(np.int64)

    @model_validator(mode="after")
    def _derive_defaults(self) -> Self:
        # What is derived stays unset, so that it is worked out again after an override.
        given, values = self.model_fields_set, vars(self)
        if self.epochs is not None and self.steps is not None and "steps" in given:
            raise ValueError("give steps or epochs, and set the other to null")
        values["steps"] = None if self.epochs is not None else self.steps or DEFAULT_STEPS
        for key, value in self._defaults_of_the_class().items():
            if key not in given:
                values[key] = value
            elif key in (self.optimizer.model_extra or {}) and value != values[key]:
                raise ValueError(f"{key} is {values[key]} and optimizer.{key} is {value}; give only one")
        return self

    @model_validator(mode="after")
    def _suit_the_optimizer(self) -> Self:
        optimizer = self.optimizer
        if isinstance(optimizer, Adam) and self.momentum:
            raise ValueError(f"momentum is for sgd; {optimizer.kind} takes betas")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be at least 0 and under 1")
        if isinstance(optimizer, OwnOptimizer):
            first = list(inspect.signature(optimizer.target).parameters)[:1]
            check_keywords(optimizer.target, self.keys_for_a_class | (optimizer.model_extra or {}), first)
        elif self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0, such as momentum: 0.9")
        return self
