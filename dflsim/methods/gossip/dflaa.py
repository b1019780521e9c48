"""DFL-AA (Hewa Kaluannakkage and Buyya, arXiv 2606.10774)."""

import math
from collections.abc import Sequence
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dflsim.core.messages import Message
from dflsim.core.node import Node
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.inbox import DEFAULT_BETA, Inbox, RecountingInbox
from dflsim.network.graph import Graph


class DflAa(WeightingRule, kind="dflaa"):
    """a_j = exp(-age_j / tau) / max(q_hat_j, q_floor), for messages of completeness c_min or more."""

    tau: float = Field(5.0, gt=0)
    """Seconds of age that cost a factor of e."""
    beta: float = Field(DEFAULT_BETA, gt=0, le=1)
    """Weight of each new completeness in q_hat."""
    estimate: Literal["per_message", "per_aggregation"] = "per_message"
    """When q_hat is updated: as a dense message arrives, or each time it is used, as in the authors' code."""
    c_min: float = Field(0.1, ge=0, le=1)
    """Messages with a smaller share of their chunks are discarded."""
    q_floor: float = Field(0.05, ge=1e-9, le=1)
    """The least q_hat that is divided by."""
    ipw: bool = True
    """Divide by q_hat."""
    aoi: bool = True
    """Discount by age."""
    age: Literal["elapsed", "timestamp"] = "elapsed"
    """`elapsed` adds the time with the sender to the time since arrival, and needs no shared clock.
    `timestamp` compares senders' stamps, and breaks under clock offset."""
    relative: bool = True
    """Subtract the smallest age in the inbox."""

    def inbox[Kind: Inbox](self, kind: type[Kind]) -> Kind:
        # A sparse message is used once, so the two estimates do not differ for it.
        if kind is Inbox and self.estimate == "per_aggregation":
            kind = cast(type[Kind], RecountingInbox)
        return kind(self.max_age, self.beta, self.c_min, stamps=self.age == "timestamp")

    def weigh(self, inbox: Sequence[Message], node: Node) -> list[float]:
        tau = self.tau if self.aoi else math.inf
        floor = self.q_floor if self.ipw else 1.0
        youngest = min([message.age for message in inbox]) if self.relative else 0.0
        # A stamp from a clock that is ahead can lie in the future: it counts as new.
        return [
            math.exp(min(youngest - message.age, 0.0) / tau) / max(message.rate, floor) for message in inbox
        ]

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        if weak := int((delivery < self.c_min - 1e-12).sum()):
            return [
                f"{weak} of {len(delivery)} links deliver less than c_min ({self.c_min:g}) of their chunks, "
                "so their messages will mostly be discarded"
            ]
        return []
