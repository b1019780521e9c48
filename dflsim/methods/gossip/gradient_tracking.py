"""Gradient tracking, in a form that survives loss, delay, one-way links and unequal periods."""

from torch import Tensor

from dflsim.core.functions import Tensors
from dflsim.methods.protocol import Audience
from dflsim.methods.whole import GossipMethod, Messages, Nodes


class GradientTracking(GossipMethod, kind="gradient_tracking"):
    """Steps along y, which tracks the mean of all nodes' local descents g. It sends two vectors.

    A node gives each out-neighbour an equal share of y, and sends the running sum of those shares. So the
    next message makes up for a lost one, and all y, with the shares under way, add up to the sum of all g.
    """

    keeps = ("given", "got")
    sends = ("model", "given")
    remembers = ("given",)

    def send(self, state: Tensors, nodes: Nodes) -> Tensors:
        g = nodes.before - nodes.after
        y = g + state["got"] - nodes.out_degree * state["given"]
        state["given"] += y / (nodes.out_degree + 1)
        return {"model": nodes.before - y, "given": state["given"]}

    def combine(self, state: Tensors, nodes: Nodes, inbox: Messages) -> Tensor:
        state["got"] = inbox.sum("given")
        return inbox.mean("model", nodes.sent["model"])

    def objection_to_audience(self, audience: Audience) -> str | None:
        return "its running sum of shares is for a fixed set of neighbours" if audience.changes else None
