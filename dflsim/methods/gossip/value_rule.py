"""Aggregators that need the values themselves."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dflsim.core.devices import on_device
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version
from dflsim.errors import InputError
from dflsim.methods.compression.packets import Arrival
from dflsim.methods.gossip.sparse import InboxRule, SparseAgent
from dflsim.methods.inbox import Inbox, Queue
from dflsim.methods.protocol import Agent, Setup


class ValueRule(InboxRule):
    """Lost chunks are not filled in, since that would give the receiver extra votes."""

    def combine(self, own: Tensor, values: Tensor, arrived: Tensor, state: Tensors) -> Tensor:
        """The node's new parameters.

        `values` has a row per neighbour, at least one, and counts only where `arrived` is true (elsewhere
        it repeats `own`). Tensors put in `state` last across this node's steps, and are checkpointed.
        """
        raise NotImplementedError

    def agents(self, setup: Setup) -> Sequence[Agent]:
        kind = SparseValueAgent if setup.framing.sparse else DenseValueAgent
        return [kind(self, setup, node) for node in setup.nodes]

    def combine_models(
        self, parameters: int, state: Tensors, own: Tensor, values: Tensor, arrived: Tensor
    ) -> tuple[Tensor]:
        """Statistics are averaged, whatever the rule, so that variances stay positive."""
        counted = arrived[:, parameters:]
        statistics = (own[parameters:] + (values[:, parameters:] * counted).sum(0)) / (1 + counted.sum(0))
        combined = self.combine(
            own[:parameters].clone(), values[:, :parameters], arrived[:, :parameters], state
        )
        if not isinstance(combined, Tensor) or combined.shape != (parameters,):
            raise InputError(f"aggregator: combine() must return a tensor of {parameters} values, like `own`")
        return (torch.cat([combined, statistics]),)


class DenseValueAgent(Agent):
    link_weights = "unknown"

    def __init__(self, rule: ValueRule, setup: Setup, node: Node) -> None:
        super().__init__(node, setup.initial[node.index], rule.inbox(Inbox))
        self._rule = rule
        self._trained: Version = self.model

    def publish(self) -> Payload:
        self._trained = self.node.train(self.model)
        return self.node.payload(self.node.claim(self._trained))

    def aggregate(self) -> None:
        self.model = self._trained
        if messages := self.inbox.read(self.node.clock):
            self.node.explain(messages)
            inputs = [self.model, *[message.model for message in messages]]
            (self.model,) = self.program.apply(
                self.node.index, partial(self._mix, Arrival.of(messages)), inputs
            )

    def _mix(self, arrivals: list[Arrival], state: Tensors, own: Tensor, *models: Tensor) -> tuple[Tensor]:
        arrived = on_device(np.stack([framing.arrived(bits) for framing, bits in arrivals]), own.device)
        values = torch.where(arrived, torch.stack(models), own)
        return self._rule.combine_models(self.program.layout.parameters, state, own, values, arrived)


class SparseValueAgent(SparseAgent):
    def __init__(self, rule: ValueRule, setup: Setup, node: Node) -> None:
        super().__init__(setup, node, rule.inbox(Queue))
        self._rule = rule

    def mixer(self, messages: list[Message]) -> Any:
        self.node.explain(messages)
        order = [(message.sequence, message.link) for message in messages]
        return partial(self._mix, order, Arrival.of(messages))

    def _mix(
        self,
        order: list[tuple[int, int]],
        arrivals: list[Arrival],
        state: Tensors,
        model: Tensor,
        offer: Tensors,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        own = model.scatter(0, offer["indices"], offer["values"])
        if not packets:
            return (own,)
        # A neighbour has one vote however often it sent: its newer values overwrite its older.
        links = sorted({link for _, link in order})
        values = own.repeat(len(links), 1)
        arrived = torch.zeros_like(values, dtype=torch.bool)
        for position in sorted(range(len(order)), key=order.__getitem__):
            row, (indices, news) = (
                links.index(order[position][1]),
                arrivals[position].entries(packets[position]),
            )
            values[row].scatter_(0, indices, news)
            arrived[row].scatter_(0, indices, True)
        return self._rule.combine_models(self.program.layout.parameters, state, own, values, arrived)
