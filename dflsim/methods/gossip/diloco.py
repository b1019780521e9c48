"""Outer momentum, as in DiLoCo (Douillard et al., 2023)."""

from pydantic import Field

from dflsim.core.functions import Tensors
from dflsim.methods.whole import GossipMethod, Nodes


class DiLoCo(GossipMethod, kind="diloco"):
    """Takes a Nesterov step along the local descent g, and then averages the models.

    The step is linear in g. So where all nodes hear each other at once, it is DiLoCo's step along the mean g.
    """

    keeps = ("velocity",)

    lr: float = Field(0.7, gt=0)
    """The outer step size."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The outer momentum."""

    def send(self, state: Tensors, nodes: Nodes) -> Tensors:
        g = nodes.before - nodes.after
        state["velocity"] = self.momentum * state["velocity"] + g
        return {"model": nodes.before - self.lr * (g + self.momentum * state["velocity"])}
