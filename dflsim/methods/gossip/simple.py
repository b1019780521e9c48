"""Baselines whose weights take one line."""

from collections.abc import Sequence

from pydantic import Field

from dflsim.core.messages import Message
from dflsim.core.node import Node
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.inbox import Inbox


class FixedMix(WeightingRule, kind="fixed_mix"):
    """A fixed weight on the node's own model, and the rest split evenly over the inbox."""

    self_weight: float = Field(0.5, ge=1e-9, le=1)
    """The weight of the node's own model."""

    def weigh(self, inbox: Sequence[Message], node: Node) -> list[float]:
        return [(1 / self.self_weight - 1) / len(inbox)] * len(inbox)


class AdPsgd(WeightingRule, kind="ad_psgd"):
    """Half-and-half with one random message (Lian et al., 2018), one-sided: a lossy link has no exchange."""

    def weigh(self, inbox: Sequence[Message], node: Node) -> list[float]:
        chosen = sorted(inbox, key=lambda message: message.sender)[int(node.rng.random() * len(inbox))]
        return [float(message is chosen) for message in inbox]


class Local(WeightingRule, kind="local"):
    """Never aggregates: the floor for every comparison. It still sends, so that its network is the same."""

    def inbox[Kind: Inbox](self, kind: type[Kind]) -> Kind:
        return kind(c_min=float("inf"))
