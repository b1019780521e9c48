"""Servers that take the mean update as a gradient (Hsu et al., 2019; Reddi et al., 2021)."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from dflsim.core.functions import Tensors
from dflsim.methods.whole import Messages, Server, ServerMethod


class ServerOptimizer(ServerMethod):
    weighting: Literal["samples", "equal"] = "samples"
    """Whether the mean update g weighs each client by its training rows."""

    def weight(self, samples: int) -> float:
        return float(samples) if self.weighting == "samples" else 1.0


class FedAvgM(ServerOptimizer, kind="fedavgm"):
    """v <- momentum v + g, and w <- w - server.lr v."""

    server_keeps = ("v",)

    momentum: float = Field(0.9, ge=0, lt=1)
    """The server's momentum."""
    nesterov: bool = False
    """Steps along g + momentum v, as DiLoCo's server does."""

    def descent(self, state: Tensors, server: Server, inbox: Messages) -> Tensor:
        g = inbox.mean("update")
        state["v"] = self.momentum * state["v"] + g
        return g + self.momentum * state["v"] if self.nesterov else state["v"]


class FedAdam(ServerOptimizer, kind="fedadam"):
    """w <- w - server.lr lr m / (sqrt(v) + tau), with uncorrected moving means m of g and v of g^2."""

    server_keeps = ("m", "v")

    lr: float = Field(0.01, gt=0)
    """About how far a parameter moves in a round. `server.lr` multiplies it."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """The decay of m."""
    beta2: float = Field(0.99, ge=0, lt=1)
    """The decay of v."""
    tau: float = Field(1e-3, gt=0)
    """The larger it is, the less the step adapts."""

    def descent(self, state: Tensors, server: Server, inbox: Messages) -> Tensor:
        g = inbox.mean("update")
        state["m"] = self.beta1 * state["m"] + (1 - self.beta1) * g
        state["v"] = self.beta2 * state["v"] + (1 - self.beta2) * g**2
        return self.lr * state["m"] / (state["v"].sqrt() + self.tau)
