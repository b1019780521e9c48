"""The `train` section of a scenario: local steps, the optimizer and its schedule."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from dflsim.components import Component, Settings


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


class TrainSettings(Settings):
    """Local training. Optimizer state lasts across gossip steps, and is reset in each server round."""

    optimizer: Literal["sgd", "adam"] = "sgd"
    """Both follow torch.optim."""
    lr: float = Field(0.05, ge=0, le=1e30)
    """Learning rate."""
    steps: int = Field(3, ge=1, le=100_000)
    """Minibatches per step or round."""
    batch_size: int = Field(64, ge=1)
    """Rows per minibatch. The last of an epoch may be short."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """SGD's momentum."""
    nesterov: bool = False
    """Whether SGD's momentum is Nesterov's."""
    betas: tuple[float, float] = (0.9, 0.999)
    """Adam's decay rates."""
    weight_decay: float = Field(0.0, ge=0)
    """L2 penalty, added to the gradient after clipping."""
    clip: float | None = Field(None, gt=0)
    """Largest norm of a minibatch's gradient."""
    schedule: Schedule = Field("constant", validate_default=True)
    """How the rate changes over the run."""

    @property
    def moments(self) -> int:
        """Vectors that the optimizer keeps."""
        return 2 if self.optimizer == "adam" else int(self.momentum > 0)

    @model_validator(mode="after")
    def _suit_the_optimizer(self) -> Self:
        if self.optimizer == "adam" and self.momentum:
            raise ValueError("momentum is for sgd; adam takes betas")
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0, such as momentum: 0.9")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("betas must be at least 0 and under 1")
        return self
