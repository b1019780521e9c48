"""Whole methods in gossip."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, ClassVar

import torch
from torch import Tensor

from dflsim.core.framing import Framing, Layout
from dflsim.core.functions import Arrivals, Function, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Part, Received, Version
from dflsim.errors import InputError
from dflsim.methods.compression import Compressor
from dflsim.methods.declared import checked
from dflsim.methods.gossip.sparse import InboxRule
from dflsim.methods.gossip.weighting_rule import checked_weights
from dflsim.methods.headers import header_of
from dflsim.methods.inbox import Inbox, Queue
from dflsim.methods.protocol import Agent, Setup
from dflsim.methods.whole.method import Hooks, Nodes, WholeMethod, lengths_of, vectors_of
from dflsim.methods.whole.vectors import Messages, over_entries


class GossipMethod(WholeMethod, InboxRule):
    """At each step a node trains, `send`s, and `combine`s. With no hook defined, it averages models.

    The inbox has the newest message of each in-link. With `needs_every_message`, it has each message once.
    """

    sends: ClassVar[tuple[str, ...]] = ("model",)
    """The vectors of a message. Ages are those of the first, and attackers forge the first."""
    remembers: ClassVar[tuple[str, ...]] = ()
    """Those in which a lost entry keeps the value that last came over its link, even if that is down."""

    def send(self, state: Tensors, nodes: Nodes) -> Tensors:
        """A tensor for each name in `sends`."""
        return {self.sends[0]: nodes.after}

    def header(self, node: Node) -> Any:
        """A few numbers that travel free, and that `weigh` finds in each message's `header`."""
        return None

    def weigh(self, inbox: Sequence[Message], node: Node) -> Any:
        """Each message's weight in a mean. The inbox is never empty."""
        return [1.0] * len(inbox)

    def combine(self, state: Tensors, nodes: Nodes, inbox: Messages) -> Tensor:
        """The new parameters."""
        return inbox.mean(self.sends[0], nodes.sent[self.sends[0]])

    def framing(self, compressor: Compressor, layout: Layout, with_server: bool) -> Framing:
        if with_server:
            return super().framing(compressor, layout, with_server)
        return vectors_of(self, "sends", layout).framing

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if with_server:
            return super().objection(compressor, with_server)
        return None if compressor.kind == "none" else "it exchanges whole vectors"

    def stores(self, layout: Layout) -> tuple[float, float]:
        return super().stores(layout)[0], bool(self.remembers)

    def agents(self, setup: Setup) -> Sequence[Agent]:
        if self.remembers and self.needs_every_message:
            raise InputError(
                "aggregator: `remembers` is for an inbox of newest messages, not `needs_every_message`"
            )
        steps = _Steps(self, setup)
        return [_MethodAgent(self, node, setup.initial[node.index], steps) for node in setup.nodes]


class _Steps(Hooks):
    """The functions that all of a run's nodes share."""

    method: GossipMethod

    def __init__(self, method: GossipMethod, setup: Setup) -> None:
        super().__init__(method, layout := setup.program.layout)
        self._vectors, self.framing = vectors_of(method, "sends", layout), setup.framing
        self.remembered = reduce(
            or_, map(self._vectors.chunks_of, lengths_of(method, "remembers", layout)), 0
        )
        message, model = self.framing.form, layout.dense.form
        self.sending = self.function("send", self._send, message)
        self.combining = self.function("combine", self._combine, model)
        self.filling = Function("filled message", self._fill, [message], scope="link")
        self.unpacking = Function("sent model", lambda _, sent: ({}, [sent[:, : layout.length]]), [model])
        self.forging = Function("forged message", self._forge, [message])

    def _send(self, state: Tensors, nodes: Nodes, _: Tensor, trained: Tensor) -> tuple[Tensors, Tensor]:
        nodes.after = trained[:, : self.layout.parameters]
        changed, vectors = self.kept.call(self.method.send, state, nodes)
        first, *others = self._vectors.checked(vectors, len(trained), "send")
        return changed, self._vectors.packed(first, trained, others)

    def _combine(
        self, state: Tensors, nodes: Nodes, _: Tensor, trained: Tensor, sent: Tensor, arrivals: Arrivals
    ) -> tuple[Tensors, Tensor]:
        nodes.after, nodes.sent = trained[:, : self.layout.parameters], self._vectors.unpacked(sent)
        inbox = Messages(arrivals, self._vectors)
        changed, combined = self.kept.call(self.method.combine, state, nodes, inbox)
        combined = checked(combined, nodes.before.shape, "aggregator: what combine() returns")
        return changed, inbox.with_statistics(combined, trained, own_weight=1)

    def _fill(self, _: Tensors, earlier: Tensor, newest: Arrivals) -> tuple[Tensors, list[Tensor]]:
        filled = newest.values.clone()
        for columns in map(self._vectors.columns_of_chunks, self.method.remembers):
            # At weights of 0 and 1 this is exact, and on a CPU several times as fast as `where`.
            filled[:, columns].lerp_(
                earlier[:, columns], over_entries(self.framing, 1 - newest.chunks, columns)
            )
        return {}, [filled]

    def _forge(self, _: Tensors, sent: Tensor, forged: Tensor) -> tuple[Tensors, list[Tensor]]:
        return {}, [torch.cat([forged, sent[:, self.layout.length :]], 1)]


class _MethodAgent(Agent):
    link_weights = "unknown"

    def __init__(self, method: GossipMethod, node: Node, model: Version, steps: _Steps) -> None:
        super().__init__(node, model, method.inbox(Queue if method.needs_every_message else Inbox))
        self._method, self._steps = method, steps
        self._own: list[Version] = []
        self._filled: dict[int, Part] = {}
        """By link: its newest message, with the remembered chunks that this lacks taken from earlier ones."""

    def publish(self) -> Payload:
        node, steps = self.node, self._steps
        trained = steps.train(node, self.model)
        sent = steps.apply(steps.sending, node, self.model, trained)
        self._own = [trained, sent]
        if node.lie:
            (honest,) = self.program.apply(steps.unpacking, node.index, sent)
            (sent,) = self.program.apply(steps.forging, node.index, sent, node.claim(honest))
        return node.payload(sent, steps.framing, header_of(self._method.header(node)))

    def receive(self, message: Message) -> None:
        steps, link, model = self._steps, message.link, message.model
        if not self.inbox.offer(message) or not steps.remembered:
            return
        earlier = self._filled.get(link)
        if gaps := earlier.bits & steps.remembered & ~message.bits if earlier else 0:
            assert earlier is not None
            (model,) = self.program.apply(
                steps.filling, link, earlier.model, Received([message], steps.framing)
            )
        self._filled[link] = Part(model, message.bits | gaps, None, link)

    def aggregate(self) -> None:
        node, steps = self.node, self._steps
        messages = self.inbox.read(node.clock)
        weights = checked_weights(self._method.weigh(messages, node), messages) if messages else []
        if type(weights) is not list:
            raise InputError("aggregator: weigh() must give a message one weight, not one for each chunk")
        node.explain(messages, weights)
        parts: Sequence[Part] = messages
        if steps.remembered:
            silent = dict(self._filled)
            heard = [silent.pop(message.link) for message in messages]
            parts = heard + [Part(each.model, each.bits & steps.remembered) for each in silent.values()]
            weights = weights + [0.0] * len(silent)
        own, self._own = self._own, []
        self.model = steps.apply(
            steps.combining, node, self.model, *own, Received(parts, steps.framing, weights)
        )
