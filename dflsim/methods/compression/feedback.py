"""Error feedback, of which SA-PEF is the general case:

start = w - alpha e;  end = local steps from start;  u = (1 - alpha) e + g;  send C(u);  e <- u - C(u)
"""

import math
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from dflsim.components import Component
from dflsim.core.framing import Layout
from dflsim.core.functions import Aside, Function, State, Tensors
from dflsim.core.node import Node
from dflsim.core.operations import Version
from dflsim.methods.compression.packets import with_statistics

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


class Residuals:
    """The feedback of one run, on waves of nodes."""

    def __init__(self, feedback: Feedback, layout: Layout) -> None:
        self._feedback, self._parameters = feedback, layout.parameters
        self.state = [State(RESIDUAL, layout.parameters)] if feedback.remembers else []
        """What a function that calls `update` must declare."""
        self._looking_ahead = Function(
            "starting model", self._look_ahead, [layout.dense.form], self.state, effect=Aside()
        )

    def start(self, node: Node, model: Version) -> Version:
        """Where local training starts."""
        alpha = self._feedback.step_ahead(node.progress)
        if alpha == 0 or node.step == 1:
            return model
        return node.program.apply(self._looking_ahead, node.index, alpha, model)[0]

    def _look_ahead(self, state: Tensors, alphas: Tensor, models: Tensor) -> tuple[Tensors, list[Tensor]]:
        ahead = torch.addcmul(models[:, : self._parameters], state[RESIDUAL], alphas, value=-1)
        return {}, [with_statistics(ahead, models, self._parameters)]

    def kept(self, node: Node) -> float:
        """The share of e that joins start - end in u."""
        return 1.0 if self._feedback.residual == "keep" else 1 - self._feedback.step_ahead(node.progress)

    def update(self, state: Tensors, kept: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """u, which takes the place of e in memory."""
        return self.joined(state, kept, starts[:, : self._parameters] - ends[:, : self._parameters])

    def joined(self, state: Tensors, kept: Tensor, descents: Tensor) -> Tensor:
        """The same, given start - end."""
        return torch.addcmul(descents, state[RESIDUAL], kept, out=state[RESIDUAL]) if self.state else descents

    def remember(self, unsent: Tensor) -> Tensors:
        """The state that has changed."""
        return {RESIDUAL: unsent} if self.state else {}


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
