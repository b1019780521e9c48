"""Whole methods with a server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from torch import Tensor

from dflsim.core.framing import Form, Framing, Layout
from dflsim.core.functions import Arrivals, Entries, Function, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise, NoiseKey
from dflsim.core.operations import Received
from dflsim.errors import InputError
from dflsim.methods.compression import Compressor
from dflsim.methods.compression.feedback import Residuals
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.declared import Named, checked
from dflsim.methods.protocol import SERVER, Coordinator, Setup
from dflsim.methods.whole.method import DeclaredState, Hooks, Nodes, WholeMethod, lengths_of, vectors_of
from dflsim.methods.whole.vectors import Messages


@dataclass
class Server:
    """The server at the end of a round. Each tensor has one row."""

    model: Tensor
    """Its parameters."""
    step: Tensor
    """Counts, from 1, the rounds in which any client trained."""
    lr: Tensor
    """The clients' learning rate."""
    participants: Tensor
    """How many clients trained in this round."""
    clients: int
    noise: Noise


class ServerMethod(WholeMethod):
    """In each round some clients train and `upload`, and then w <- w - server.lr * `descent`.

    With no hook defined, it is federated averaging.
    """

    takes_codecs = True

    uploads: ClassVar[tuple[str, ...]] = ("update",)
    """The vectors of an upload. If it is one, it passes through the scenario's compressor and feedback."""
    server_keeps: ClassVar[tuple[str, ...]] = ()
    """The vectors that the server keeps, which are the `state` of `descent`."""
    broadcasts: ClassVar[tuple[str, ...]] = ()
    """Those of them that go to the clients with the model, over the free downlink."""

    def upload(self, state: Tensors, nodes: Nodes) -> Tensors:
        """A tensor for each name in `uploads`."""
        return {self.uploads[0]: nodes.before - nodes.after}

    def weight(self, samples: int) -> float:
        """The weight, in a mean, of a client that has so many training rows."""
        return float(samples)

    def descent(self, state: Tensors, server: Server, inbox: Messages) -> Tensor:
        """What the server's parameters fall by, at `server.lr` 1. It has one row."""
        return inbox.mean(self.uploads[0])

    def framing(self, compressor: Compressor, layout: Layout, with_server: bool) -> Framing:
        if not with_server or compressor.kind != "none":
            return super().framing(compressor, layout, with_server)
        return vectors_of(self, "uploads", layout).framing

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if not with_server:
            return super().objection(compressor, with_server)
        return None if compressor.kind == "none" or len(self.uploads) == 1 else "it uploads several vectors"

    def coordinator(self, setup: Setup) -> Coordinator:
        return _MethodRounds(setup, self)


class _MethodRounds(Coordinator):
    def __init__(self, setup: Setup, method: ServerMethod) -> None:
        super().__init__(setup)
        layout, self._method = self.program.layout, method
        self._vectors, self._count = vectors_of(method, "uploads", layout), layout.parameters
        self._residuals, self._coder = Residuals(setup.feedback, layout), setup.compressor.coder(layout)
        self._hooks = hooks = Hooks(method, layout, list(lengths_of(method, "broadcasts", layout)))
        self._uploading = hooks.function(
            "upload", self._upload, setup.framing.form, [*self._residuals.state, *self._coder.state]
        )
        self._kept = kept = DeclaredState(method, "server_keeps", layout)
        self._descending = Function("descent", self._descend, [layout.dense.form], kept.states, "server")
        lengths = Named("server_keeps", lengths_of(method, "server_keeps", layout))
        forms = [Form(lengths[name]) for name in method.broadcasts]
        self._broadcasting = Function("broadcast", self._broadcast, forms, kept.states, "server")
        self._steps, self._sent_weight = 0, 0.0

    def _weight(self, samples: int) -> float:
        if not isinstance(weight := self._method.weight(samples), Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"aggregator: weight() must return a finite number of 0 or more, not {weight}")
        return float(weight)

    def _broadcast(self, state: Tensors) -> tuple[Tensors, list[Tensor]]:
        return {}, [state[self._kept.stored_as(name)] for name in self._method.broadcasts]

    def upload(self, client: Node) -> list[Payload]:
        hooks, residuals = self._hooks, self._residuals
        if self._method.broadcasts and not hooks.broadcast:
            hooks.broadcast = self.program.apply(self._broadcasting, SERVER)
        self._sent_weight += self._weight(client.samples)
        start = residuals.start(client, self.model)
        end = client.claim(hooks.train(client, start))
        packet = hooks.apply(
            self._uploading, client, start, end, residuals.kept(client), client.noise("compression")
        )
        return [client.payload(packet, self.setup.framing)]

    def _upload(
        self, state: Tensors, nodes: Nodes, _: Tensor, ends: Tensor, kept: Tensor, noise: Noise
    ) -> tuple[Tensors, Tensor | Entries]:
        nodes.after = ends[:, : self._count]
        changed, vectors = self._hooks.kept.call(self._method.upload, state, nodes)
        first, *others = self._vectors.checked(vectors, len(ends), "upload")
        if self.setup.compressor.kind == "none":
            return changed, self._vectors.packed(first, ends, others)
        # The vector may be the method's own state, so it is not changed in place.
        updates = self._residuals.joined(state, kept, first.clone())
        sent = self._coder.compress(state, updates, noise, contractive=self.setup.feedback.remembers)
        return changed | self._residuals.remember(sent.add_to(updates, -1)), make_packet(
            sent, ends, self._count
        )

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> Any:
        if not participants:
            return
        self._steps += 1
        uploads = Received(messages, self.setup.framing, [self._weight(each.samples) for each in messages])
        noise = NoiseKey(self.setup.nodes[0].seed, "method's descent", SERVER, self._steps)
        (self.model,) = self.program.apply(
            self._descending,
            SERVER,
            self.model,
            uploads,
            self._sent_weight,
            noise,
            self._steps,
            lr,
            participants,
        )
        self._sent_weight, self._hooks.broadcast = 0.0, []

    def _descend(
        self,
        state: Tensors,
        model: Tensor,
        uploads: Arrivals,
        sent_weight: Tensor,
        noise: Noise,
        *facts: Tensor,
    ) -> tuple[Tensors, list[Tensor]]:
        step, lr, participants = facts
        server = Server(model[:, : self._count], step, lr, participants, len(self.setup.nodes), noise)
        inbox = Messages(uploads, self._vectors, sent_weight if uploads.framing.sparse else None)
        changed, descent = self._kept.call(self._method.descent, state, server, inbox)
        descent = checked(descent, server.model.shape, "aggregator: what descent() returns")
        moved = server.model.sub(descent, alpha=self.setup.server_lr)
        return changed, [inbox.with_statistics(moved, model, own_weight=0)]
