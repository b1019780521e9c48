"""Soft-DSGD (Ye, Liang and Li, 2022)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dflsim.core.messages import Message
from dflsim.core.node import Node
from dflsim.errors import InputError
from dflsim.methods.compression import Compressor
from dflsim.methods.gossip.mixing_weights import MAX_OPTIMIZED_LINKS, optimal_weights
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.protocol import Agent, Setup
from dflsim.network.graph import Graph


class SoftDsgd(WeightingRule, kind="soft_dsgd"):
    """a_j = 1, or the weights that contract fastest under the links' losses."""

    weights: Literal["uniform", "optimal"] = "uniform"
    """`optimal` needs a symmetric graph, and knows every link's loss."""

    def agents(self, setup: Setup) -> Sequence[Agent]:
        if self.weights == "optimal":
            by_link = optimal_weights(setup.graph, setup.delivery).tolist()
            for node in setup.nodes:
                node.memory["weights"] = by_link
        return super().agents(setup)

    def weigh(self, inbox: Sequence[Message], node: Node) -> list[float]:
        if self.weights == "uniform":
            return [1.0] * len(inbox)
        return [node.memory["weights"][message.link] for message in inbox]

    def own_weight(self, weights: Any) -> float:
        return 1.0 if self.weights == "uniform" else max(0.0, 1 - sum(weights))

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if self.weights == "optimal" and compressor.kind != "none":
            return "its optimal weights are derived for dense messages"
        return super().objection(compressor, with_server)

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        if self.weights == "optimal" and graph.contacts is not None:
            raise InputError(
                "aggregator.weights: optimal weights need a graph whose links do not come and go"
            )
        if self.weights == "optimal" and not graph.symmetric:
            raise InputError("aggregator.weights: optimal weights need a graph whose links all go both ways")
        if self.weights == "optimal" and len(delivery) > MAX_OPTIMIZED_LINKS:
            raise InputError(
                f"aggregator.weights: optimal weights are limited to {MAX_OPTIMIZED_LINKS:,} directed links, "
                f"and the graph has {len(delivery):,}"
            )
        return []
