"""SWIFT (Bornstein et al., ICLR 2023)."""

from collections.abc import Sequence

from pydantic import Field

from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Part, Version
from dflsim.methods.compression import Compressor
from dflsim.methods.gossip.mixing_weights import selection_weights
from dflsim.methods.inbox import Inbox
from dflsim.methods.protocol import Agent, Aggregator, Setup


class Swift(Aggregator, kind="swift"):
    """w <- W_ii w + sum_j W_ij cache_j + the step's local update, with w from before training.

    Where links come and go, W_ij is the Metropolis weight of the current degrees.
    """

    models_per_link = 1

    skip: int = Field(0, ge=0)
    """Steps without averaging between those with."""
    max_age: float | None = Field(None, ge=0)
    """Seconds without a message after which a neighbour's cache is dropped."""

    def agents(self, setup: Setup) -> Sequence[Agent]:
        weights = selection_weights(setup.graph).tolist() if setup.graph.contacts is None else None
        return [SwiftAgent(self, node, setup.initial[node.index], weights) for node in setup.nodes]

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if compressor.kind == "none":
            return None
        return "it averages caches of whole models and then applies the whole update, leaving no residual"


class SwiftAgent(Agent):
    def __init__(self, swift: Swift, node: Node, model: Version, weights: list[float] | None) -> None:
        super().__init__(node, model, Inbox(swift.max_age))
        self._every, self._weights, self._trained = swift.skip + 1, weights, model
        self._caches: dict[int, Part] = {}
        """By link: the newest copy of each chunk, and which chunks have ever arrived."""

    def publish(self) -> Payload:
        self._trained = self.node.train(self.model)
        return self.node.payload(self.node.claim(self._trained))

    def receive(self, message: Message) -> None:
        cache = self._caches.get(message.link) if message.link in self.inbox.held else None
        if not self.inbox.offer(message):
            return
        model, bits = message.model, message.bits
        if cache is not None and cache.bits & ~bits:
            occasion = "link", message.link, "message", message.sequence
            model = self.program.mix([Part(model, bits, cache.model)], [1.0], occasion=occasion)
            bits |= cache.bits
        self._caches[message.link] = Part(model, bits, None, message.link)

    def aggregate(self) -> None:
        start, self.model = self.model, self._trained
        messages = self.inbox.read(self.node.clock)
        if self.node.step % self._every or not messages:
            return
        if self._weights is None:
            degree = max(self.node.in_degree, len(messages))
            weights = [1 / (1 + max(degree, message.degree)) for message in messages]
        else:
            weights = [self._weights[message.link] for message in messages]
        self.node.explain(messages, weights)
        caches = [self._caches[message.link] for message in messages]
        own = 1 - sum(weights)
        # The update is added to the node's own term beforehand, which keeps the average convex.
        updated = self.program.stretch(start, self._trained, 1 / own)
        parts = [Part(cache.model, cache.bits, start, cache.link) for cache in caches]
        self.model = self.program.mix([self.program.whole(updated), *parts], [own, *weights])
