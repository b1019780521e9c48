"""Federated averaging, with a server or in gossip."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.framing import unpack
from dflsim.core.functions import Arrivals, Entries, Function, Merges, Sends, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Received
from dflsim.methods.compression import Compressor
from dflsim.methods.compression.feedback import Residuals
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.inbox import Inbox
from dflsim.methods.protocol import SERVER, Coordinator, Setup
from dflsim.methods.server.uploads import Uploads
from dflsim.network.graph import Graph


class FedAvg(WeightingRule, kind="fedavg"):
    """With a server, w <- w - server.lr * mean of C(u). In gossip, a_j = 1 for complete messages only."""

    takes_codecs = True

    average: Literal["participants", "senders"] = "participants"
    """Whether the server averages a sparse coordinate over all participants, or over those who sent it."""
    weighting: Literal["samples", "equal"] = "samples"
    """Whether the server weighs each client by its training rows, as McMahan et al. do. Gossip ignores it."""

    def weight(self, samples: int) -> float:
        return float(samples) if self.weighting == "samples" else 1.0

    def inbox[Kind: Inbox](self, kind: type[Kind]) -> Kind:
        return kind(self.max_age, c_min=1.0)

    def weigh(self, inbox: Sequence[Message], node: Node) -> list[float]:
        return [1.0] * len(inbox)

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        if weak := int((delivery**chunks < 0.01).sum()):
            return [f"fedavg uses complete messages only, which are rare on {weak} of {len(delivery)} links"]
        return []

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None if with_server else super().objection(compressor, with_server)

    def coordinator(self, setup: Setup) -> Coordinator:
        return (DenseRounds if setup.compressor.kind == "none" else CompressedRounds)(setup, self)


class DenseRounds(Coordinator):
    """Written as a mix, so that influence and link weights are known."""

    link_weights = "mixes"

    def __init__(self, setup: Setup, fedavg: FedAvg) -> None:
        super().__init__(setup)
        self._fedavg = fedavg

    def upload(self, client: Node) -> list[Payload]:
        return [client.payload(client.claim(client.train(self.model)))]

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> Any:
        if not messages:
            return None
        arrived = unpack([message.bits for message in messages], self.setup.framing.chunks)
        by_client = np.array([self._fedavg.weight(message.samples) for message in messages])
        weights = np.vstack([~arrived.any(0), arrived * by_client[:, None]])
        weights /= weights.sum(0)
        mean = self.program.mix([self.program.whole(self.model), *messages], weights)
        server_lr = self.setup.server_lr
        self.model = mean if server_lr == 1 else self.program.stretch(self.model, mean, server_lr)
        return weights[1:]


class CompressedRounds(Coordinator):
    def __init__(self, setup: Setup, fedavg: FedAvg) -> None:
        super().__init__(setup)
        self._fedavg, self._parameters = fedavg, self.program.layout.parameters
        self._residuals = Residuals(setup.feedback, self.program.layout)
        sends = Sends(setup.feedback.remembers, absolute=False)
        merges = Merges(absolute=False, gain=setup.server_lr, has_divisor=fedavg.average == "participants")
        self._coder = setup.compressor.coder(self.program.layout)
        state = [*self._residuals.state, *self._coder.state]
        self._encoding = Function("update", self._encode, [setup.framing.form], state, effect=sends)
        self._descending = Function(
            "server's model", self._descend, [self.program.model_form], scope="server", effect=merges
        )
        self._total_weight = 0.0

    def upload(self, client: Node) -> list[Payload]:
        self._total_weight += self._fedavg.weight(client.samples)
        start, kept = self._residuals.start(client, self.model), self._residuals.kept(client)
        end = client.claim(client.train(start))
        (packet,) = self.program.apply(
            self._encoding, client.index, kept, client.noise("compression"), start, end
        )
        return [client.payload(packet, self.setup.framing)]

    def _encode(
        self, state: Tensors, kept: Tensor, noise: Noise, starts: Tensor, ends: Tensor
    ) -> tuple[Tensors, list[Entries]]:
        updates = self._residuals.update(state, kept, starts, ends)
        sent = self._coder.compress(state, updates, noise, contractive=self.setup.feedback.remembers)
        return self._residuals.remember(sent.add_to(updates, -1)), [make_packet(sent, ends, self._parameters)]

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        packets = Received(
            messages, self.setup.framing, [self._fedavg.weight(each.samples) for each in messages]
        )
        (self.model,) = self.program.apply(self._descending, SERVER, self.model, packets, self._total_weight)
        self._total_weight = 0.0

    def _descend(
        self, _: Tensors, model: Tensor, packets: Arrivals, total_weight: Tensor
    ) -> tuple[Tensors, list[Tensor]]:
        uploads = Uploads(model, self._parameters, packets)
        mean = (
            uploads.mean_over_senders() if self._fedavg.average == "senders" else uploads.mean(total_weight)
        )
        return {}, [uploads.moved_by(-self.setup.server_lr * mean)]
