"""Aggregators that turn what is known about each message into a weight, and touch no tensor."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from torch import Tensor

from dflsim.core.functions import LINK_SHARES, Arrivals, Function, Merges, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Part, Received, Version
from dflsim.errors import InputError
from dflsim.methods.compression.packets import blend
from dflsim.methods.gossip.sparse import InboxRule, SparseAgent, SparseSteps
from dflsim.methods.inbox import Inbox, Queue
from dflsim.methods.protocol import Agent, Setup


class WeightingRule(InboxRule):
    """w <- (w + sum_j a_j filled_j) / (1 + sum_j a_j), over the messages in the inbox."""

    fill: Literal["arrival", "current", "zero"] = "arrival"
    """What stands in for a dense message's lost chunks: the receiver's model when the message arrived,
    its freshly trained model, or zeros."""

    def weigh(self, inbox: Sequence[Message], node: Node) -> Any:
        """a_j: a number for each message, or an array of messages by chunks. The inbox is never empty."""
        raise NotImplementedError

    def own_weight(self, weights: Any) -> Any:
        """The weight of the node's own dense model, given the messages'."""
        return 1.0

    def checked_weights(self, inbox: Sequence[Message], node: Node) -> Any:
        """What `weigh` returns, as a list of numbers or a two-dimensional array."""
        return checked_weights(self.weigh(inbox, node), inbox)

    def agents(self, setup: Setup) -> Sequence[Agent]:
        if setup.framing.sparse:
            return SparseWeightingAgent.for_nodes(self, setup)
        return [DenseAgent(self, node, setup.initial[node.index]) for node in setup.nodes]


def checked_weights(weights: Any, inbox: Sequence[Message]) -> Any:
    if type(weights) is not list or (weights and type(weights[0]) is not float):
        listed = isinstance(weights, Iterable) and not isinstance(weights, np.ndarray)
        array = np.asarray(list(weights) if listed else weights, float)
        weights = array.tolist() if array.ndim == 1 else array
    if type(weights) is list:
        valid = len(weights) == len(inbox) and min(weights) >= 0 and sum(weights) < math.inf
    else:
        shape = len(inbox), inbox[0].payload.framing.chunks
        valid = weights.shape == shape and weights.min() >= 0 and weights.max() < math.inf
    if not valid:
        raise InputError(
            f"aggregator: weigh() must return a finite weight of 0 or more for each of the {len(inbox)} "
            f"messages, or for each of their chunks, not {' '.join(str(weights).split()):.80}"
        )
    return weights


class DenseAgent(Agent):
    def __init__(self, rule: WeightingRule, node: Node, model: Version) -> None:
        super().__init__(node, model, rule.inbox(Inbox))
        self._rule, self._fill_at_arrival = rule, rule.fill == "arrival"
        self._trained = model

    def publish(self) -> Payload:
        self._trained = self.node.train(self.model)
        return self.node.payload(self.node.claim(self._trained))

    def receive(self, message: Message) -> None:
        if self.inbox.offer(message) and self._fill_at_arrival and message.completeness < 1:
            message.fill = self.model

    def aggregate(self) -> None:
        self.model = self._trained
        if not (messages := self.inbox.read(self.node.clock)):
            return
        shares, parts = self.shares(messages), list[Part](messages)
        self.node.explain(messages, shares[1:])
        if self._rule.fill == "zero":
            zeros = self.program.mix([self.program.whole(self.model)], [0.0], statistics=self.model)
            parts = [Part(message.model, message.bits, zeros, message.link) for message in messages]
        self.model = self.program.mix([self.program.whole(self.model), *parts], shares)

    def shares(self, messages: list[Message]) -> Any:
        """The node's own and then each message's, as a list or by chunks. They add up to 1."""
        weights = self._rule.checked_weights(messages, self.node)
        own = self._rule.own_weight(weights)
        if type(weights) is list:
            total = own + sum(weights)
            return [own / total, *[weight / total for weight in weights]]
        shares = np.vstack([np.full(weights.shape[1], own), weights])
        return shares / shares.sum(0)


class SparseWeightingAgent(SparseAgent):
    link_weights = "tallies"

    def __init__(
        self, rule: WeightingRule, setup: Setup, node: Node, steps: SparseSteps, blending: Function
    ) -> None:
        super().__init__(setup, node, rule.inbox(Queue), steps)
        self._rule, self._blending = rule, blending

    @classmethod
    def for_nodes(cls, rule: WeightingRule, setup: Setup) -> Sequence[Agent]:
        steps, form = SparseSteps(setup), setup.program.model_form
        blending = Function("blended model", _blend_offers, [form], effect=Merges(absolute=True))
        return [cls(rule, setup, node, steps, blending) for node in setup.nodes]

    def weights(self, messages: list[Message]) -> list[float]:
        """That of the node's own offer, and then each message's."""
        weights = self._rule.checked_weights(messages, self.node) if messages else []
        if type(weights) is not list:
            raise InputError("aggregator: a sparse message takes one weight, not one for each chunk")
        return [1.0, *weights]

    def combined(self, offer: Version, messages: list[Message]) -> Version:
        weights = self.weights(messages)
        self.node.explain(messages, weights[1:])
        offers = Received([Part(offer, self._framing.complete), *messages], self._framing, weights)
        return self.program.apply(self._blending, self.node.index, self.model, offers)[0]


def _blend_offers(_: Tensors, models: Tensor, offers: Arrivals) -> tuple[Tensors, list[Tensor]]:
    length, weights = models.shape[1], offers.arrived_weights
    places = offers.places(length)
    blended, divisors = blend(
        models, offers.summed(offers.values * weights, length, places), offers.summed(weights, length, places)
    )
    shares = (weights / divisors.view(-1).index_select(0, places).view_as(weights)).sum(1)
    return {LINK_SHARES: shares / length}, [blended]
