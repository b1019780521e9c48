"""CHOCO-SGD (Koloskova et al., 2019).

A node needs its neighbours' replicas h_j only as its pull, gamma sum_j W_ij (h_j - h_i), so it keeps that one
vector. The replicas are kept only where links can go down, to take them out of the pull and back in.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.framing import Form, Layout
from dflsim.core.functions import Arrivals, Entries, Function, State, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Received, Version
from dflsim.methods.compression import Codec, Compressor, Quantizer
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.compression.quantizers import Sign
from dflsim.methods.compression.sparsifiers import TopK
from dflsim.methods.gossip.mixing_weights import metropolis_weights
from dflsim.methods.inbox import Queue
from dflsim.methods.protocol import Agent, Aggregator, Audience, Setup

PUBLIC = "public copy"
FORGED = "forged public copy"
PULL = "pull"
REPLICA = "replica"


class Choco(Aggregator, kind="choco"):
    """Sends C(w_i - h_i), which every holder of h_i adds; then w_i += gamma sum_j W_ij (h_j - h_i).

    A lost chunk leaves a replica wrong for good, so models drift under loss.
    """

    needs_every_message = True
    takes_feedback = False
    takes_codecs = True
    models_per_node = 2
    models_per_link_under_outages = 1

    gamma: float | None = Field(None, gt=0, le=1)
    """The consensus step size. Default: the smaller the stronger the compression, 0.2 for top-10%."""

    def agents(self, setup: Setup) -> Sequence[Agent]:
        gamma = self.gamma or _stable_gamma(setup.compressor, setup.program.layout)
        weights = (gamma * metropolis_weights(setup.graph)).tolist()
        steps, in_links = ChocoSteps(setup), [dict[int, Version]() for _ in setup.nodes]
        for link, (source, target) in enumerate(
            zip(setup.graph.sources.tolist(), setup.graph.targets.tolist(), strict=True)
        ):
            in_links[target][link] = setup.initial[source]
        return [ChocoAgent(setup, node, steps, weights, in_links[node.index]) for node in setup.nodes]

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None

    def objection_to_audience(self, audience: Audience) -> str | None:
        return "a replica that misses a difference is wrong for good" if audience.varies else None


def _stable_gamma(compressor: Compressor, layout: Layout) -> float:
    """A coordinate that is refreshed once in n steps overshoots unless gamma is under about 1 / n."""
    if isinstance(compressor, Sign):
        return 0.2
    length = layout.parameters
    kept = compressor.entries(length) / length
    if isinstance(compressor, Codec):
        kept = compressor.framing(layout).size / layout.dense.size
    if isinstance(compressor, Quantizer):
        kept /= compressor.shrinkage(length)
    # Top-k refreshes first the coordinates that are furthest off.
    return min(0.5, 2 * kept if isinstance(compressor, TopK) else kept / 2)


class ChocoSteps:
    """The functions that all of a run's nodes share."""

    def __init__(self, setup: Setup) -> None:
        self._count = setup.program.layout.parameters
        self._coders = {name: setup.compressor.coder(setup.program.layout, name) for name in (PUBLIC, FORGED)}
        coding, forging = (coder.state for coder in self._coders.values())
        self._length = setup.program.layout.length
        public, forged, pull, replica = (State(name, self._count) for name in (PUBLIC, FORGED, PULL, REPLICA))
        model, packet = setup.program.model_form, setup.framing.form
        self.begin = Function("first copy", self._begin, [], [public, pull])
        self.begin_forging = Function("first forged copy", partial(self._copy, FORGED), [], [forged])
        self.begin_replica = Function("first replica", partial(self._copy, REPLICA), [], [replica], "link")
        self.encode = Function("difference", self._encode, [packet], [public, pull, *coding])
        self.forge = Function("forged difference", self._forge, [packet], [forged, *forging])
        self.mix = Function("mixed model", self._mix, [model], [pull])
        self.absorb = Function("replica", self._absorb, [], [replica], "link")
        self.reveal = Function(
            "replica", lambda state: ({}, [state[REPLICA]]), [Form(self._count)], [replica], "link"
        )
        self.recount = Function("pull", self._recount, [], [public, pull])

    def _copy(self, name: str, _: Tensors, models: Tensor) -> tuple[Tensors, list[Tensor]]:
        return {name: models[:, : self._count]}, []

    def _begin(self, _: Tensors, models: Tensor, neighbours: Arrivals) -> tuple[Tensors, list[Tensor]]:
        gaps = (neighbours.values - models[neighbours.receivers]) * neighbours.weights
        return {
            PUBLIC: models[:, : self._count],
            PULL: neighbours.summed(gaps, models.shape[1])[:, : self._count],
        }, []

    def _difference(self, state: Tensors, name: str, noise: Noise, models: Tensor) -> Entries:
        """C(w - h), which is also added to h."""
        copies = state[name]
        sent = self._coders[name].compress(state, models[:, : self._count] - copies, noise, contractive=True)
        sent.add_to(copies)
        return sent

    def _forge(self, state: Tensors, noise: Noise, models: Tensor) -> tuple[Tensors, list[Entries]]:
        return state, [make_packet(self._difference(state, FORGED, noise, models), models, self._count)]

    def _encode(
        self, state: Tensors, noise: Noise, models: Tensor, total_weights: Tensor
    ) -> tuple[Tensors, list[Entries]]:
        sent = self._difference(state, PUBLIC, noise, models)
        Entries(sent.indices, sent.values * -total_weights).add_to(state[PULL])
        return state, [make_packet(sent, models, self._count)]

    def _news(self, packets: Arrivals) -> Tensor:
        return packets.summed(packets.values * packets.arrived_weights, self._length)[:, : self._count]

    def _mix(self, state: Tensors, models: Tensor, packets: Arrivals) -> tuple[Tensors, list[Tensor]]:
        pulls = state[PULL].add_(self._news(packets))
        mixed = models[:, : self._count] + pulls
        if self._count < models.shape[1]:
            mixed = torch.cat([mixed, _pulled_statistics(models[:, self._count :], packets)], 1)
        return {PULL: pulls}, [mixed]

    def _absorb(self, state: Tensors, packets: Arrivals) -> tuple[Tensors, list[Tensor]]:
        return {REPLICA: state[REPLICA].add_(self._news(packets))}, []

    def _recount(self, state: Tensors, replicas: Tensor, weights: Tensor) -> tuple[Tensors, list[Tensor]]:
        return {PULL: state[PULL].addcmul_(replicas - state[PUBLIC], weights)}, []


def _pulled_statistics(own: Tensor, packets: Arrivals) -> Tensor:
    """Statistics arrive as values, and each message in turn moves the node's own towards them."""
    count = own.shape[1]
    weights = packets.arrived_weights[:, -count:]
    log_kept = torch.log1p(-weights.double())
    totals = log_kept.new_zeros(own.shape).index_add_(0, packets.receivers, log_kept)
    kept_by_later = (totals.cumsum(0)[packets.receivers] - log_kept.cumsum(0)).exp().float()
    return (own * totals.exp().float()).index_add_(
        0, packets.receivers, packets.values[:, -count:] * weights * kept_by_later
    )


class ChocoAgent(Agent):
    link_weights = "unknown"

    def __init__(
        self, setup: Setup, node: Node, steps: ChocoSteps, weights: list[float], senders: dict[int, Version]
    ) -> None:
        """`senders` has the initial model at the far end of each in-link."""
        super().__init__(node, setup.initial[node.index], Queue())
        self._steps, self._framing, self._trained = steps, setup.framing, self.model
        self.keeps_replicas = setup.has_outages
        self.weights = {link: weights[link] for link in senders}
        self._live, self.counted = set(senders), set(senders)
        """The in-links that should be in the pull, and those that are."""
        program = self.program
        initial = Received(
            list(map(program.whole, senders.values())), program.layout.dense, list(self.weights.values())
        )
        program.apply(steps.begin, node.index, self.model, initial)
        for link, model in senders.items() if self.keeps_replicas else ():
            program.apply(steps.begin_replica, link, model)

    def publish(self) -> Payload:
        node, steps, self._trained = self.node, self._steps, self.node.train(self.model)
        if node.silent:
            return node.payload(self._trained)
        noise, total_weight = (
            node.noise("compression"),
            math.fsum(map(self.weights.__getitem__, self.counted)),
        )
        (packet,) = self.program.apply(steps.encode, node.index, noise, self._trained, total_weight)
        if node.lie:
            # An attacker mixes against an honest copy. Against the forged one, its model would blow up.
            if node.step == 1:
                self.program.apply(steps.begin_forging, node.index, self.model)
            (packet,) = self.program.apply(steps.forge, node.index, noise, node.claim(self._trained))
        return node.payload(packet, self._framing)

    def receive(self, message: Message) -> None:
        self.inbox.offer(message)
        self._live.add(message.link)

    def forget(self, link: int) -> None:
        self._live.discard(link)

    def aggregate(self) -> None:
        if self.node.silent:
            # Following one pull at several steps would overshoot, so a silent step only trains.
            self.model = self._trained
            return
        messages = self.inbox.read(self.node.clock)
        weights = [self.weights[message.link] for message in messages]
        self.node.explain(messages, weights)
        if self.keeps_replicas:
            # Every message is added to the pull, so a link that has gone since is then taken out.
            self._count_only(self.counted | self._live | {message.link for message in messages})
            for message in messages:
                self.program.apply(self._steps.absorb, message.link, Received([message], self._framing))
            self._count_only(self._live)
        packets = Received(messages, self._framing, weights)
        (self.model,) = self.program.apply(self._steps.mix, self.node.index, self._trained, packets)

    def _count_only(self, links: set[int]) -> None:
        for link in sorted(links ^ self.counted):
            (replica,) = self.program.apply(self._steps.reveal, link)
            weight = self.weights[link] if link in links else -self.weights[link]
            self.program.apply(self._steps.recount, self.node.index, replica, weight)
        self.counted = set(links)
