"""Aggregators that need the values themselves."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dflsim.core.framing import Layout
from dflsim.core.functions import OWN_STATE, Arrivals, Entries, Function, Tensors, by_entry
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Received, Version
from dflsim.errors import InputError
from dflsim.methods import own_code
from dflsim.methods.gossip.sparse import InboxRule, SparseAgent, SparseSteps
from dflsim.methods.inbox import Inbox, Queue
from dflsim.methods.protocol import Agent, Setup

Combiner = Callable[[int], Function]
"""The function for nodes that have this many neighbours' votes, so that a wave's votes form one tensor."""

CHECKED_WAVES = 8


class ValueRule(InboxRule):
    """Define `combine` or `combine_wave`. Lost chunks are left out, as a fill would be an extra vote."""

    def combine(self, own: Tensor, values: Tensor, arrived: Tensor, state: Tensors) -> Tensor:
        """The node's new parameters.

        `values` has a row per neighbour, at least one, and counts only where `arrived` is true (elsewhere
        it repeats `own`). Tensors put in `state` last across this node's steps, and are checkpointed.
        """
        votes, counted = torch.cat([own[None], values]), F.pad(arrived.float(), (0, 0, 1, 0), value=1)
        return self.combine_wave(votes[None, :, None], counted[None, :, None])[0, 0]

    def combine_wave(self, votes: Tensor, arrived: Tensor) -> Tensor:
        """Many nodes' new parameters, as nodes by blocks by entries.

        `votes` is nodes by voters by blocks by entries, with the node's own first, and must not be changed.
        The parameters are cut into blocks, and padded with zeros. `arrived` broadcasts against `votes`, and
        is 1 where a vote counts and 0 where it does not.
        """
        raise NotImplementedError

    def agents(self, setup: Setup) -> Sequence[Agent]:
        voting, sparse = _Voting(self, setup.program.layout), setup.framing.sparse
        form = setup.program.model_form

        @cache
        def combiner(neighbours: int) -> Function:
            run = partial(voting.on_packets if sparse else voting.on_models, neighbours)
            return Function("combined model", run, [form], [OWN_STATE] if voting.node_by_node else [])

        if not sparse:
            return [
                DenseValueAgent(node, setup.initial[node.index], self.inbox(Inbox), combiner)
                for node in setup.nodes
            ]
        steps = SparseSteps(setup)
        return [SparseValueAgent(setup, node, self.inbox(Queue), steps, combiner) for node in setup.nodes]


class _Voting:
    """Lays a wave's messages out as votes, and asks the rule."""

    def __init__(self, rule: ValueRule, layout: Layout) -> None:
        self._rule, self._layout = rule, layout
        self.node_by_node = type(rule).combine is not ValueRule.combine
        self._waves = itertools.count()

    def on_models(
        self, neighbours: int, state: dict[str, Any], models: Arrivals
    ) -> tuple[Tensors, list[Tensor]]:
        """Each node's own model is the first of its messages."""
        shape = models.owners, 1 + neighbours, models.framing.chunks
        return {}, [self._combined(state, models.padded.view(*shape, -1), models.chunks.reshape(*shape, 1))]

    def on_packets(
        self, neighbours: int, state: dict[str, Any], models: Tensor, offers: Entries, packets: Arrivals
    ) -> tuple[Tensors, list[Tensor]]:
        """A packet's weight is the number of its voter, from 1. A voter's later packets prevail."""
        assert offers.indices is not None
        assert packets.indices is not None
        own, voters = models.scatter(1, offers.indices, offers.values), 1 + neighbours
        if not neighbours:
            return {}, [own]
        voter_rows = packets.receivers[:, None] * voters + packets.weights.long()
        places = torch.add(packets.indices, voter_rows, alpha=own.shape[1]).flatten()
        numbers = (
            torch.arange(1, len(places) + 1, device=own.device)
            * by_entry(packets.framing, packets.chunks.long()).flatten()
        )
        newest = numbers.new_zeros(voters * own.numel()).scatter_reduce_(0, places, numbers, "amax")
        votes = F.pad(packets.values.flatten(), (1, 0)).index_select(0, newest).view(len(own), voters, 1, -1)
        arrived = newest.view_as(votes).clamp_(max=1).float()
        votes[:, 0, 0], arrived[:, 0] = own, 1
        return {}, [self._combined(state, votes, arrived)]

    def _combined(self, state: dict[str, Any], votes: Tensor, arrived: Tensor) -> Tensor:
        count, length = self._layout.parameters, self._layout.length
        statistics = []
        if count < length:
            # Statistics are averaged, whatever the rule, so that variances stay positive.
            first = count // votes.shape[3]
            counted = arrived[:, :, first:]
            means = (votes[:, :, first:].where(counted > 0, 0).sum(1) / counted.sum(1)).flatten(1)
            statistics.append(means[:, count - first * votes.shape[3] :][:, : length - count])
            votes = votes.clone()
            votes.flatten(2)[:, :, count:] = 0
        if self.node_by_node:
            rows = zip(
                votes.flatten(2), arrived.expand_as(votes).flatten(2), state[OWN_STATE.name], strict=True
            )
            combined = torch.stack(
                [self._one_node(each[:, :count], counted[:, :count], own) for each, counted, own in rows]
            )
        else:
            due = len(votes) > 1 and next(self._waves) < CHECKED_WAVES
            combined = own_code.call("aggregator", self._rule.combine_wave, votes, arrived, also_alone=due)
            if not isinstance(combined, Tensor) or combined.shape != votes[:, 0].shape:
                raise InputError("aggregator: combine_wave() must return a tensor like `votes[:, 0]`")
            combined = combined.flatten(1)[:, :count].detach().float()
        return torch.cat([combined, *statistics], 1) if statistics else combined

    def _one_node(self, votes: Tensor, counted: Tensor, state: Tensors) -> Tensor:
        """The rule gets copies, which it may overwrite or keep."""
        arrived = counted[1:] > 0
        own, values = votes[0].clone(), votes[1:].where(arrived, votes[0])
        combined = own_code.call("aggregator", self._rule.combine, own, values, arrived, state)
        if not isinstance(combined, Tensor) or combined.shape != votes[0].shape:
            raise InputError(
                f"aggregator: combine() must return a tensor of {len(votes[0])} values, like `own`"
            )
        return combined.detach().float()


class DenseValueAgent(Agent):
    link_weights = "unknown"

    def __init__(self, node: Node, model: Version, inbox: Inbox, combiner: Combiner) -> None:
        super().__init__(node, model, inbox)
        self._combiner, self._trained = combiner, model

    def publish(self) -> Payload:
        self._trained = self.node.train(self.model)
        return self.node.payload(self.node.claim(self._trained))

    def aggregate(self) -> None:
        program, self.model = self.program, self._trained
        if messages := self.inbox.read(self.node.clock):
            self.node.explain(messages)
            votes = Received([program.whole(self.model), *messages], program.layout.dense)
            (self.model,) = program.apply(self._combiner(len(messages)), self.node.index, votes)


class SparseValueAgent(SparseAgent):
    def __init__(
        self, setup: Setup, node: Node, inbox: Inbox, steps: SparseSteps, combiner: Combiner
    ) -> None:
        super().__init__(setup, node, inbox, steps)
        self._combiner = combiner

    def combined(self, offer: Version, messages: list[Message]) -> Version:
        self.node.explain(messages)
        # A neighbour has one vote however often it sent.
        links = sorted({message.link for message in messages})
        messages = sorted(messages, key=lambda message: message.sequence)
        packets = Received(messages, self._framing, [1.0 + links.index(message.link) for message in messages])
        return self.program.apply(self._combiner(len(links)), self.node.index, self.model, offer, packets)[0]
