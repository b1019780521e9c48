"""DFL-AA's weights, changed so that every node's training counts alike. No node needs to know the graph.

Nodes count alike when each is listened to as much as it listens. So a node divides what it takes in among
its listeners, as an offer in its header. In a small network, provenance corrects what is left.
"""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from dflsim.core.framing import Framing, unpack
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.methods.gossip.dflaa import DflAa
from dflsim.methods.gossip.provenance import MOST_NODES, Floats, Provenance
from dflsim.methods.gossip.weighting_rule import DenseAgent, SparseWeightingAgent
from dflsim.methods.protocol import Agent, Setup
from dflsim.network.topologies import Topology

PASSED_ON = 0.6
"""The power of its intake that a node offers. Below 1, links that deliver nothing cannot drain the offers."""

OWN_SHARE_OF_TYPICAL = 0.1

MOST_SLOWING = 8.0
"""The most that sparse weights are divided by. More would lower the bias further, and the accuracy too."""


class Balanced(DflAa, kind="balanced"):
    """DFL-AA's a_j times the sender's offer, and in a small network a tilt that evens out provenance."""

    kappa: float = Field(100.0, ge=0)
    """How strongly to even out provenance, with dense messages on up to 32 nodes. With 0, none is sent."""
    aoi: bool = False
    """Discount by age, which takes influence from slow nodes."""
    fill: Literal["arrival"] = "arrival"
    """It is used only for chunks that no message has. The others are averaged over those that have them."""

    @property
    def may_read_samples(self) -> bool:
        return True

    def follows_provenance(self, framing: Framing, nodes: int) -> bool:
        return self.kappa > 0 and not framing.sparse and nodes <= MOST_NODES

    def extra_bytes(self, framing: Framing, topology: Topology) -> int:
        nodes, _ = topology.size()
        return 4 * nodes if self.follows_provenance(framing, nodes) else 0

    def agents(self, setup: Setup) -> Sequence[Agent]:
        if setup.framing.sparse:
            return SparseBalancedAgent.for_nodes(self, setup)
        return [DenseBalancedAgent(self, setup, node) for node in setup.nodes]


class Header(NamedTuple):
    offer: float
    typical: float
    provenance: Floats | None


class Offers:
    """The sum of the offers that a node hears, and its estimate of the network's mean offer."""

    def __init__(self) -> None:
        self._intake, self.typical = 1.0, 0.0

    def header(self, listeners: int, provenance: Floats | None = None) -> Header:
        offer = self._intake**PASSED_ON / max(1, listeners)
        return Header(offer, self.typical or offer, provenance)

    def hear(self, headers: Collection[Header]) -> None:
        offers, typicals, _ = zip(*headers, strict=True)
        self._intake, heard = sum(offers), sum(typicals)
        self.typical = (heard + OWN_SHARE_OF_TYPICAL * (self._intake - heard)) / len(headers)


class DenseBalancedAgent(DenseAgent):
    def __init__(self, rule: Balanced, setup: Setup, node: Node) -> None:
        super().__init__(rule, node, setup.initial[node.index])
        self._kappa, self._framing, self._offers = rule.kappa, setup.framing, Offers()
        follows = rule.follows_provenance(setup.framing, len(setup.nodes))
        self._provenance = Provenance(node.index, len(setup.nodes)) if follows else None

    def publish(self) -> Payload:
        provenance = self._provenance
        if provenance and self.node.samples:
            provenance.count_update()
        payload = super().publish()
        payload.framing = self._framing
        payload.extra = self._offers.header(self.node.out_degree, provenance.counts if provenance else None)
        return payload

    def receive(self, message: Message) -> None:
        super().receive(message)
        if self._provenance and message.fill is not None:
            self._provenance.note_fill(message.link)

    def aggregate(self) -> None:
        super().aggregate()
        if self._provenance:
            self._provenance.note_aggregation()

    def shares(self, messages: list[Message]) -> Floats:
        self._offers.hear(headers := [message.payload.extra for message in messages])
        others, chunks = [header.provenance for header in headers], self._framing.chunks
        completeness = np.array([message.completeness for message in messages])
        weights = np.array([header.offer / self._offers.typical for header in headers])
        weights *= self._rule.checked_weights(messages, self.node)
        if self._provenance:
            weights *= self._provenance.tilts(others, weights * completeness, self._kappa)

        arrived = unpack([message.bits for message in messages], chunks)
        # Without fill, a node whose few in-links are poor would keep its own values, and dominate.
        gaps = ~arrived.any(0)
        shares = np.ones((1 + len(messages), chunks))
        shares[1:] = arrived | gaps
        # A heavy message dilutes itself in the chunks that it has, which this makes up for.
        own = 1 / (1 + weights @ shares[1:])
        shares[1:] *= (weights * completeness * own.sum() / (arrived @ own))[:, None]
        shares /= shares.sum(0)
        if self._provenance:
            links = [message.link for message in messages]
            self._provenance.mix(others, links, shares.sum(1) / chunks, shares[1:] @ gaps / chunks)
        return shares


class SparseBalancedAgent(SparseWeightingAgent):
    """A sparse message is used once, so its weight is divided by the link's messages for each own step."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._offers = Offers()
        self._links: dict[int, _InLink] = {}

    def publish(self) -> Payload:
        payload = super().publish()
        payload.extra = self._offers.header(self.node.out_degree)
        return payload

    def forget(self, link: int) -> None:
        super().forget(link)
        self._links.pop(link, None)

    def weights(self, messages: list[Message]) -> list[float]:
        links, step = self._links, self.node.step
        for message, weight in zip(messages, super().weights(messages)[1:], strict=True):
            if message.link not in links:
                links[message.link] = _InLink(message.sequence, step)
            links[message.link].hear(message, weight, step)
        if not links:
            return [1.0]
        self._offers.hear([link.header for link in links.values()])
        # The blend treats any weight above 1 as 1, so all are scaled down, the node's own included.
        typical = self._offers.typical
        largest = min(MOST_SLOWING * typical, max(typical, *[link.weight for link in links.values()]))
        return [typical / largest, *[links[message.link].weight / largest for message in messages]]


class _InLink:
    header: Header
    weight: float

    def __init__(self, sequence: int, step: int) -> None:
        self._first_sequence, self._first_step = sequence, step

    def hear(self, message: Message, weight: float, step: int) -> None:
        sent, steps = message.sequence - self._first_sequence, step - self._first_step
        self.header = message.payload.extra
        self.weight = weight * self.header.offer * (steps / sent if steps and sent > 0 else 1)
