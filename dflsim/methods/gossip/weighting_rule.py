"""Aggregators that turn what is known about each message into a weight, and touch no tensor."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Part, Tensors, Version
from dflsim.core.scripting import scripted
from dflsim.errors import InputError
from dflsim.methods.compression.packets import blend
from dflsim.methods.gossip.sparse import InboxRule, SparseAgent
from dflsim.methods.inbox import Inbox, Queue
from dflsim.methods.protocol import LINK_SHARES, Agent, Setup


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
        weights = self.weigh(inbox, node)
        if type(weights) is not list or (weights and type(weights[0]) is not float):
            array = np.asarray(weights if isinstance(weights, np.ndarray) else list(weights), float)
            weights = array if array.ndim > 1 else array.tolist()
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

    def agents(self, setup: Setup) -> Sequence[Agent]:
        if setup.framing.sparse:
            return [SparseWeightingAgent(self, setup, node) for node in setup.nodes]
        return [DenseAgent(self, node, setup.initial[node.index]) for node in setup.nodes]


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

    def __init__(self, rule: WeightingRule, setup: Setup, node: Node) -> None:
        super().__init__(setup, node, rule.inbox(Queue))
        self._rule, self._slots = rule, setup.graph.in_slots

    def mixer(self, messages: list[Message]) -> Any:
        weights = self._rule.checked_weights(messages, self.node) if messages else []
        if type(weights) is not list:
            raise InputError("aggregator: a sparse message takes one weight, not one for each chunk")
        self.node.explain(messages, weights)
        slots = self._slots[[message.link for message in messages]].tolist()
        return partial(self._blend, slots, weights, [message.bits for message in messages])

    def _blend(
        self,
        slots: list[int],
        weights: list[float],
        masks: list[int],
        state: Tensors,
        model: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        if LINK_SHARES not in state:
            state[LINK_SHARES] = model.new_zeros(self.node.in_degree, dtype=torch.float64)
        positions, counts = self._framing.positions(masks)
        indices, values = ([packet[name] for packet in packets] for name in ("indices", "values"))
        kept = on_device(positions, model.device)
        return (_blend_offers(model, indices, values, kept, counts, weights, state[LINK_SHARES], slots),)


@scripted(blend)
def _blend_offers(
    model: Tensor,
    indices: list[Tensor],
    values: list[Tensor],
    positions: Tensor,
    counts: list[int],
    weights: list[float],
    tallies: Tensor,
    slots: list[int],
) -> Tensor:
    """The node's own packet comes first. Each message's share of the result is added to its link's tally."""
    offered = torch.zeros_like(model).scatter_(0, indices[0], values[0])
    weight = torch.zeros_like(model).scatter_(0, indices[0], 1.0)
    arrived: list[Tensor] = []
    for number, kept in enumerate(positions.split_with_sizes(counts)):
        arrived.append(indices[number + 1].index_select(0, kept))
        offered.scatter_add_(0, arrived[-1], values[number + 1].index_select(0, kept).mul_(weights[number]))
        weight.scatter_add_(0, arrived[-1], model.new_full([len(kept)], weights[number]))
    blended, divisor = blend(model, offered, weight)
    for number, coordinates in enumerate(arrived):
        share = divisor.index_select(0, coordinates).reciprocal_().sum()
        tallies[slots[number]].add_(share, alpha=weights[number] / len(model))
    return blended
