"""SA-PEF in gossip. This is dflsim's extension of the paper, which has a server.

Keeping replicas of the neighbours diverges, and a lost chunk corrupts a replica for good. So nodes send
absolute values, and loss is only missing values:

1. proposal = w - u, with u from the error feedback.
2. Choose the coordinates where the proposal is furthest from the value last sent. That relays what was
   learnt from neighbours as well.
3. Send the proposal there. The rest of u is the new residual.
4. Per coordinate, combine the node's own offer with those of every message since the last step.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np
from pydantic import Field
from torch import Tensor

from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version
from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.inbox import Inbox
from dflsim.methods.protocol import Agent, Aggregator, LinkWeights, Setup, compression_stream

AnyInbox = TypeVar("AnyInbox", bound=Inbox)


class InboxRule(Aggregator):
    """A rule over the messages that a node holds, be they dense or sparse."""

    max_age: float | None = Field(None, ge=0)
    """Seconds after which a held message is dropped."""

    def inbox(self, kind: type[AnyInbox]) -> AnyInbox:
        return kind(self.max_age)

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if compressor.kind == "none" or isinstance(compressor, Sparsifier):
            return None
        return "a quantizer codes differences, which in gossip need the replicas of aggregator choco"


class SparseAgent(Agent):
    link_weights: ClassVar[LinkWeights] = "unknown"

    def __init__(self, setup: Setup, node: Node, inbox: Inbox) -> None:
        super().__init__(node, setup.initial[node.index], inbox)
        assert isinstance(setup.compressor, Sparsifier)
        self._sparsifier, self._feedback, self._framing = setup.compressor, setup.feedback, setup.framing
        self._own: list[Version] = []

    def publish(self) -> Payload:
        node = self.node
        start = self._feedback.start(node, self.model)
        end = node.train(start)
        forged = [node.claim(end)] if node.lie else []
        encode = partial(self._encode, node.progress, compression_stream(node))
        packets = self.program.apply(node.index, encode, [self.model, start, end, *forged], 1 + len(forged))
        self._own = [packets[0]]
        return node.payload(packets[-1], self._framing)

    def _encode(
        self,
        progress: float,
        rng: np.random.Generator,
        state: Tensors,
        model: Tensor,
        start: Tensor,
        end: Tensor,
        *forged: Tensor,
    ) -> tuple[Tensors, ...]:
        parameters = self.program.layout.parameters
        if "sent" not in state:
            state["sent"] = model[:parameters].clone()
        update = self._feedback.update(state, progress, start[:parameters] - end[:parameters])
        chosen = self._sparsifier.choose((model[:parameters] - update).sub_(state["sent"]), rng)
        proposal = model.index_select(0, chosen).sub_(update.index_select(0, chosen))
        offers = [proposal, *(each.index_select(0, chosen) for each in forged)]
        state["sent"].scatter_(0, chosen, offers[0])
        self._feedback.remember(state, update.scatter_(0, chosen, 0))
        return tuple(make_packet(chosen, values, end, parameters) for values in offers)

    def aggregate(self) -> None:
        messages = self.inbox.read(self.node.clock)
        inputs = [self.model, self._own.pop(), *[message.model for message in messages]]
        (self.model,) = self.program.apply(self.node.index, self.mixer(messages), inputs)

    def mixer(self, messages: list[Message]) -> Callable[..., tuple[Tensor]]:
        """Step 4, as a function of the node's state, its model, its own packet and the messages' packets."""
        raise NotImplementedError
