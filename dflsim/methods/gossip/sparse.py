"""SA-PEF in gossip. This is dflsim's extension of the paper, which has a server.

Keeping replicas of the neighbours diverges, and a lost chunk corrupts a replica for good. So nodes send
absolute values, and loss is only missing values:

1. proposal = w - u, with u from the error feedback.
2. Choose the coordinates where the proposal is furthest from the value last sent. That relays what was
   learnt from neighbours as well.
3. Send the proposal there. The rest of u is the new residual.
4. Per coordinate, combine the node's own offer with those of every message since the last step.

A step that sends nothing has nothing to relay: the node takes the largest entries of u for itself, and what
was last sent stays as it is. To a neighbour that is not chosen, a message is as good as lost.
"""

from functools import partial
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from dflsim.core.functions import Aside, Entries, Function, Sends, State, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Version
from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.compression.feedback import Residuals
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.inbox import Inbox
from dflsim.methods.protocol import Agent, Aggregator, LinkWeights, Setup

SENT = "sent"


class InboxRule(Aggregator):
    """A rule over the messages that a node holds, be they dense or sparse."""

    max_age: float | None = Field(None, ge=0)
    """Seconds after which a held message is dropped."""

    def inbox[Kind: Inbox](self, kind: type[Kind]) -> Kind:
        return kind(self.max_age)

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        if compressor.kind == "none" or isinstance(compressor, Sparsifier):
            return None
        return "a quantizer codes differences, which in gossip need the replicas of aggregator choco"


class SparseSteps:
    """Steps 1 to 3, which all of a run's nodes share."""

    def __init__(self, setup: Setup) -> None:
        assert isinstance(setup.compressor, Sparsifier)
        self._sparsifier, self._parameters = setup.compressor, setup.program.layout.parameters
        self.residuals, sent = Residuals(setup.feedback, setup.program.layout), State(SENT, self._parameters)
        self.begin = Function("first model", self._begin, state=[sent], effect=Aside())
        state, packet = [sent, *self.residuals.state], setup.framing.form
        effect = Sends(setup.feedback.remembers, absolute=True)
        self.encode = Function("offer", partial(self._encode, True), [packet], state, effect=effect)
        self.encode_with_lie = Function("offer", partial(self._encode, True), [packet, packet], state)
        self.encode_unsent = Function("offer", partial(self._encode, False), [packet], state, effect=effect)

    def _begin(self, _: Tensors, models: Tensor) -> tuple[Tensors, list[Entries]]:
        return {SENT: models[:, : self._parameters]}, []

    def _encode(
        self,
        sends: bool,
        state: Tensors,
        kept: Tensor,
        noise: Noise,
        models: Tensor,
        starts: Tensor,
        ends: Tensor,
        *forged: Tensor,
    ) -> tuple[Tensors, list[Entries]]:
        count, sent = self._parameters, state[SENT]
        updates = self.residuals.update(state, kept, starts, ends)
        proposals = models[:, :count] - updates
        chosen = self._sparsifier.choose(proposals - sent if sends else -updates, noise)
        offers = [each.gather(1, chosen) for each in (proposals, *forged)]
        changed = {
            SENT: sent.scatter_(1, chosen, offers[0]) if sends else sent,
            **self.residuals.remember(updates.scatter_(1, chosen, 0)),
        }
        return changed, [make_packet(Entries(chosen, values), ends, count) for values in offers]


class SparseAgent(Agent):
    link_weights: ClassVar[LinkWeights] = "unknown"

    def __init__(self, setup: Setup, node: Node, inbox: Inbox, steps: SparseSteps) -> None:
        super().__init__(node, setup.initial[node.index], inbox)
        self._steps, self._framing = steps, setup.framing
        self._own: list[Version] = []

    def publish(self) -> Payload:
        node, steps = self.node, self._steps
        if node.step == 1:
            self.program.apply(steps.begin, node.index, self.model)
        start = steps.residuals.start(node, self.model)
        end = node.train(start)
        arguments = node.index, steps.residuals.kept(node), node.noise("compression"), self.model, start, end
        if node.silent:
            packets = self.program.apply(steps.encode_unsent, *arguments)
        elif node.lie:
            packets = self.program.apply(steps.encode_with_lie, *arguments, node.claim(end))
        else:
            packets = self.program.apply(steps.encode, *arguments)
        self._own = [packets[0]]
        return node.payload(packets[-1], self._framing)

    def aggregate(self) -> None:
        self.model = self.combined(self._own.pop(), self.inbox.read(self.node.clock))

    def combined(self, offer: Version, messages: list[Message]) -> Version:
        """Step 4."""
        raise NotImplementedError
