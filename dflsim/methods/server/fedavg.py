"""Federated averaging, with a server or in gossip."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dflsim.core.framing import unpack
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Tensors
from dflsim.methods.compression import Compressor
from dflsim.methods.compression.packets import Arrival, add_entries, make_packet
from dflsim.methods.gossip.sparse import AnyInbox
from dflsim.methods.gossip.weighting_rule import WeightingRule
from dflsim.methods.protocol import SERVER, Coordinator, Setup, compression_stream
from dflsim.methods.server.uploads import Uploads
from dflsim.network.graph import Graph


class FedAvg(WeightingRule, kind="fedavg"):
    """With a server, w <- w - server.lr * mean of C(u). In gossip, a_j = 1 for complete messages only."""

    average: Literal["participants", "senders"] = "participants"
    """Whether the server averages a sparse coordinate over all participants, or over those who sent it."""

    def inbox(self, kind: type[AnyInbox]) -> AnyInbox:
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
        return DenseRounds(setup) if setup.compressor.kind == "none" else CompressedRounds(setup, self)


class DenseRounds(Coordinator):
    """Written as a mix, so that influence and link weights are known."""

    link_weights = "mixes"

    def upload(self, client: Node) -> list[Payload]:
        return [client.payload(client.claim(client.train(self.model)))]

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> Any:
        if not messages:
            return None
        arrived = unpack([message.bits for message in messages], self.setup.framing.chunks)
        weights = np.vstack([~arrived.any(0), arrived]).astype(float)
        weights /= weights.sum(0)
        mean = self.program.mix([self.program.whole(self.model), *messages], weights)
        server_lr = self.setup.server_lr
        self.model = mean if server_lr == 1 else self.program.stretch(self.model, mean, server_lr)
        return weights[1:]


class CompressedRounds(Coordinator):
    def __init__(self, setup: Setup, fedavg: FedAvg) -> None:
        super().__init__(setup)
        self._over_senders = fedavg.average == "senders"

    def upload(self, client: Node) -> list[Payload]:
        start = self.setup.feedback.start(client, self.model)
        encode = partial(self._encode, client.progress, compression_stream(client))
        (packet,) = self.program.apply(client.index, encode, [start, client.claim(client.train(start))])
        return [client.payload(packet, self.setup.framing)]

    def _encode(
        self, progress: float, rng: np.random.Generator, state: Tensors, start: Tensor, end: Tensor
    ) -> tuple[Tensors]:
        feedback, parameters = self.setup.feedback, self.program.layout.parameters
        update = feedback.update(state, progress, start[:parameters] - end[:parameters])
        indices, values = self.setup.compressor.compress(update, rng, contractive=feedback.remembers)
        packet = make_packet(indices, values, end, parameters)
        feedback.remember(state, add_entries(update, indices, values, -1))
        return (packet,)

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        descend = partial(self._descend, Arrival.of(messages), participants)
        (self.model,) = self.program.apply(SERVER, descend, [self.model, *[each.model for each in messages]])

    def _descend(
        self, arrivals: list[Arrival], participants: int, _: Tensors, model: Tensor, *packets: Tensors
    ) -> tuple[Tensor]:
        uploads = Uploads(model, self.program.layout.parameters, arrivals, packets)
        mean = uploads.mean_over_senders() if self._over_senders else uploads.mean(participants)
        return (uploads.moved_by(-self.setup.server_lr * mean),)
