"""Error feedback, of which SA-PEF is the general case:

start = w - alpha e;  end = local steps from start;  u = (1 - alpha) e + g;  send C(u);  e <- u - C(u)
"""

import math
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from dflsim.components import Component
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version

RESIDUAL = "residual"
"""The name of e in a node's state."""

Alpha = Annotated[float, Field(ge=0, le=1)]
AlphaSchedule = Annotated[
    dict[Literal["linear", "cosine"], tuple[Alpha, Alpha]], Field(min_length=1, max_length=1)
]


class Feedback(Component, family="feedback"):
    """What becomes of the part of an update that compression leaves out."""

    default_kind = "sapef"
    remembers: ClassVar[bool] = True

    residual: Literal["keep", "leak"] = "keep"
    """`keep` drops nothing (g = w - end). `leak` drops alpha e (g = start - end), as in the paper."""

    def step_ahead(self, progress: float) -> float:
        """alpha, when this share of the run has passed."""
        return 0.0

    def start(self, node: Node, model: Version) -> Version:
        """Where local training starts."""
        alpha = self.step_ahead(node.progress)
        if alpha == 0 or node.step == 1:
            return model
        return node.program.apply(node.index, partial(_look_ahead, alpha), [model])[0]

    def update(self, state: Tensors, progress: float, descent: Tensor) -> Tensor:
        """u, from `descent` = start - end, which it overwrites."""
        if RESIDUAL not in state:
            return descent
        kept = 1 if self.residual == "keep" else 1 - self.step_ahead(progress)
        return descent.add_(state[RESIDUAL], alpha=kept)

    def remember(self, state: Tensors, unsent: Tensor) -> None:
        if self.remembers:
            state[RESIDUAL] = unsent


def _look_ahead(alpha: float, state: Tensors, model: Tensor) -> tuple[Tensor]:
    residual, statistics = state[RESIDUAL], len(model) - len(state[RESIDUAL])
    return (model.sub(F.pad(residual, (0, statistics)) if statistics else residual, alpha=alpha),)


class NoFeedback(Feedback, kind="none"):
    """What is left out is lost."""

    remembers = False


class ErrorFeedback(Feedback, kind="ef"):
    """Plain error feedback: alpha is 0."""


class StepAhead(Feedback, kind="saef"):
    """Step-ahead error feedback: alpha is 1."""

    def step_ahead(self, progress: float) -> float:
        return 1.0


class PartialStepAhead(Feedback, kind="sapef"):
    """Step-ahead partial error feedback (Redie, Arablouei and Werner, arXiv 2601.20738)."""

    alpha: Alpha | AlphaSchedule = 0.85
    """A number, or a schedule over the run: `{linear: [first, last]}` or `{cosine: [first, last]}`."""

    def step_ahead(self, progress: float) -> float:
        if not isinstance(self.alpha, dict):
            return self.alpha
        ((shape, (first, last)),) = self.alpha.items()
        return first + (last - first) * (
            progress if shape == "linear" else (1 - math.cos(math.pi * progress)) / 2
        )
