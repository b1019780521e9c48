"""DFL-AA's weights, tilted towards neighbours whose models hold updates that the node is short of.

Each node follows its own model's provenance: how many of every node's updates it contains. That vector is
mixed along with the model, and travels in the header. No node needs to know the graph.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul, or_, sub
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dflsim.core.framing import unpack
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.methods.compression import Compressor
from dflsim.methods.gossip.dflaa import DflAa
from dflsim.methods.gossip.weighting_rule import DenseAgent
from dflsim.methods.protocol import Agent, Setup

MOST_ORIGINS = 256
"""Nodes whose indices differ by a multiple of this share an entry, so that the header stays small."""

MOST_TILT = 3.0


class Provenance(NamedTuple):
    counts: NDArray[np.float64]
    total: float


class Balanced(DflAa, kind="balanced"):
    """DFL-AA's a_j times exp(-kappa (p_j - p) . m / m . m), where p is provenance and m its mixed value."""

    kappa: float = Field(100.0, ge=0)
    """How strongly to prefer models that even out the provenance."""
    fill: Literal["arrival"] = "arrival"
    """It is used only for chunks that no message has. The others are averaged over those that have them."""

    @property
    def may_read_samples(self) -> bool:
        return True

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None if compressor.kind == "none" else "provenance follows mixes of whole models"

    def agents(self, setup: Setup) -> Sequence[Agent]:
        return [BalancedAgent(self, node, setup) for node in setup.nodes]


class BalancedAgent(DenseAgent):
    def __init__(self, rule: Balanced, node: Node, setup: Setup) -> None:
        super().__init__(rule, node, setup.initial[node.index])
        self._kappa = rule.kappa
        self._held = self._of_model = Provenance(np.zeros(min(len(setup.nodes), MOST_ORIGINS)), 0.0)
        self._of_fills: dict[int, Provenance] = {}

    def publish(self) -> Payload:
        if self.node.samples:
            self._held = Provenance(self._held.counts.copy(), self._held.total + 1)
            self._held.counts[self.node.index % MOST_ORIGINS] += 1
        payload = super().publish()
        payload.extra = self._held
        return payload

    def receive(self, message: Message) -> None:
        super().receive(message)
        if message.fill is not None:
            self._of_fills[message.link] = self._of_model

    def aggregate(self) -> None:
        super().aggregate()
        self._of_model = self._held

    def shares(self, messages: list[Message]) -> NDArray[np.float64]:
        framing, masks = self.program.layout.dense, [message.bits for message in messages]
        gaps = framing.complete ^ reduce(or_, masks)
        sources = [self._held, *[message.payload.extra for message in messages]]
        # Without fill, a node whose few in-links are poor would keep its own values, and dominate.
        fills = [self._of_fills[message.link] for message in messages] if gaps else []
        vectors, totals = zip(*sources, *fills, strict=True)
        counts = np.array(vectors)
        weights = self._tilted(messages, counts[: len(sources)], totals[: len(sources)])

        shares = unpack([framing.complete, *[mask | gaps for mask in masks]], framing.chunks).T * weights
        shares = shares.T / shares.sum(1)
        supplied = [each / framing.chunks for each in shares.sum(1).tolist()]
        if gaps:
            in_gaps = gaps.bit_count() / framing.chunks / sum(weights)
            filled = [weight * in_gaps for weight in weights[1:]]
            supplied = [supplied[0], *map(sub, supplied[1:], filled), *filled]
        self._held = Provenance(np.dot(supplied, counts), sum(map(mul, supplied, totals)))
        return shares

    def _tilted(
        self, messages: list[Message], counts: NDArray[np.float64], totals: Sequence[float]
    ) -> list[float]:
        """The node's own weight, and then each a_j."""
        base = self._rule.checked_weights(messages, self.node)
        scales = [1 / total if total else 0.0 for total in totals]
        completeness = [message.completeness for message in messages]
        expected = [*map(mul, base, completeness)]
        mixed = np.dot([*map(mul, [1.0, *expected], scales)], counts)
        own, *others = map(mul, counts.dot(mixed).tolist(), scales)
        gain = self._kappa * (1 + sum(expected)) / (float(mixed.dot(mixed)) or 1)
        tilts = [math.exp(max(-MOST_TILT, min(gain * (own - overlap), MOST_TILT))) for overlap in others]
        # A node that listened less would only raise its own influence.
        lift = max(1.0, sum(expected) / (sum(map(mul, expected, tilts)) or 1))
        return [1.0, *[weight * tilt * lift for weight, tilt in zip(base, tilts, strict=True)]]
