"""DFL-AA's weights, tilted towards neighbours whose models hold updates that the node is short of.

Each node follows its own model's provenance: how many of every node's updates it contains. That vector is
mixed along with the model, and travels in the header. No node needs to know the graph.
"""

import math
from collections.abc import Sequence
from operator import mul
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dflsim.aggregators.dflaa import DflAa
from dflsim.aggregators.protocol import Agent, Setup
from dflsim.aggregators.weighting_rule import DenseAgent
from dflsim.compression import Compressor
from dflsim.framing import unpack
from dflsim.messages import Message, Payload
from dflsim.node import Node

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
    fill: Literal["none"] = "none"
    """Each chunk is averaged over those who supplied it."""

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None if compressor.kind == "none" else "provenance follows mixes of whole models"

    def agents(self, setup: Setup) -> Sequence[Agent]:
        return [BalancedAgent(self, node, setup) for node in setup.nodes]


class BalancedAgent(DenseAgent):
    def __init__(self, rule: Balanced, node: Node, setup: Setup) -> None:
        super().__init__(rule, node, setup.initial[node.index])
        self._kappa = rule.kappa
        self._held = Provenance(np.zeros(min(len(setup.nodes), MOST_ORIGINS)), 0.0)

    def publish(self) -> Payload:
        if self.node.samples:
            self._held = Provenance(self._held.counts.copy(), self._held.total + 1)
            self._held.counts[self.node.index % MOST_ORIGINS] += 1
        payload = super().publish()
        payload.extra = self._held
        return payload

    def weights(self, messages: list[Message]) -> list[float]:
        base = super().weights(messages)
        vectors, totals = zip(self._held, *[message.payload.extra for message in messages], strict=True)
        counts, scales = np.array(vectors), [1 / total if total else 0.0 for total in totals]
        supplied = [1.0, *map(mul, base, [message.completeness for message in messages])]
        mixed = np.dot([*map(mul, supplied, scales)], counts)
        own, *others = map(mul, counts.dot(mixed).tolist(), scales)
        gain = self._kappa * sum(supplied) / (float(mixed.dot(mixed)) or 1)
        weights = [
            weight * math.exp(max(-MOST_TILT, min(gain * (own - overlap), MOST_TILT)))
            for weight, overlap in zip(base, others, strict=True)
        ]
        shares = self._shares(weights, messages)
        self._held = Provenance(np.dot(shares, counts), sum(map(mul, shares, totals)))
        return weights

    def _shares(self, weights: list[float], messages: list[Message]) -> list[float]:
        """Of the node and then of each message in the new model, averaged over chunks."""
        framing, weights = self.program.layout.dense, [1.0, *weights]
        masks = [framing.complete, *[message.bits for message in messages]]
        arrived = unpack(masks, framing.chunks).astype(float)
        # Not `dot`: on a large model BLAS would use threads, and its sums could depend on their number.
        sums = np.einsum("mc,c", arrived, 1 / np.einsum("m,mc", weights, arrived)).tolist()
        return [weight * each / framing.chunks for weight, each in zip(weights, sums, strict=True)]
