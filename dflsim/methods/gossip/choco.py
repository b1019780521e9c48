"""CHOCO-SGD (Koloskova et al., 2019)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version
from dflsim.methods.compression import Compressor, Quantizer
from dflsim.methods.compression.packets import Arrival, add_entries, make_packet
from dflsim.methods.compression.quantizers import Sign
from dflsim.methods.compression.sparsifiers import TopK
from dflsim.methods.gossip.mixing_weights import metropolis_weights
from dflsim.methods.inbox import Queue
from dflsim.methods.protocol import Agent, Aggregator, Setup, compression_stream

PUBLIC = "public copy"
FORGED = "forged public copy"
REPLICA = "replica over link "


class Choco(Aggregator, kind="choco"):
    """Sends C(w_i - h_i), which every holder of h_i adds; then w_i += gamma sum_j W_ij (h_j - h_i).

    A lost chunk leaves a replica wrong for good, so models drift under loss.
    """

    needs_every_message = True
    takes_feedback = False
    models_per_link = 1

    gamma: float | None = Field(None, gt=0, le=1)
    """The consensus step size. Default: the smaller the stronger the compression, 0.2 for top-10%."""

    def agents(self, setup: Setup) -> Sequence[Agent]:
        gamma = self.gamma or _stable_gamma(setup.compressor, setup.program.layout.parameters)
        weights = (gamma * metropolis_weights(setup.graph)).tolist()
        agents = [ChocoAgent(setup, node, weights) for node in setup.nodes]
        ends = zip(setup.graph.sources.tolist(), setup.graph.targets.tolist(), strict=True)
        for link, (source, target) in enumerate(ends):
            copy = partial(_start_copy, f"{REPLICA}{link}", setup.program.layout.parameters)
            setup.program.apply(target, copy, [setup.initial[source]], outputs=0)
            agents[target].live.add(link)
        return agents

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None


def _stable_gamma(compressor: Compressor, length: int) -> float:
    """A coordinate that is refreshed once in n steps overshoots unless gamma is under about 1 / n."""
    if isinstance(compressor, Sign):
        return 0.2
    kept = compressor.entries(length) / length
    if isinstance(compressor, Quantizer):
        kept /= compressor.shrinkage(length)
    # Top-k refreshes first the coordinates that are furthest off.
    return min(0.5, 2 * kept if isinstance(compressor, TopK) else kept / 2)


def _start_copy(name: str, parameters: int, state: Tensors, model: Tensor) -> tuple[()]:
    state[name] = model[:parameters].clone()
    return ()


class ChocoAgent(Agent):
    link_weights = "unknown"

    def __init__(self, setup: Setup, node: Node, weights: list[float]) -> None:
        super().__init__(node, setup.initial[node.index], Queue())
        self._compressor, self._framing, self._weights = setup.compressor, setup.framing, weights
        self._parameters, self._trained = self.program.layout.parameters, self.model
        self.live: set[int] = set()
        """The in-links that count."""
        self._start(PUBLIC)

    def publish(self) -> Payload:
        node, self._trained = self.node, self.node.train(self.model)
        packet = self._packet(PUBLIC, self._trained)
        if node.lie:
            # An attacker mixes against an honest copy. Against the forged one, its model would blow up.
            if node.step == 1:
                self._start(FORGED)
            packet = self._packet(FORGED, node.claim(self._trained))
        return node.payload(packet, self._framing)

    def _start(self, copy: str) -> None:
        start = partial(_start_copy, copy, self._parameters)
        self.program.apply(self.node.index, start, [self.model], outputs=0)

    def _packet(self, copy: str, model: Version) -> Version:
        encode = partial(self._encode, copy, compression_stream(self.node))
        return self.program.apply(self.node.index, encode, [model])[0]

    def _encode(self, copy: str, rng: np.random.Generator, state: Tensors, model: Tensor) -> tuple[Tensors]:
        difference = model[: self._parameters] - state[copy]
        indices, values = self._compressor.compress(difference, rng, contractive=True)
        add_entries(state[copy], indices, values)
        return (make_packet(indices, values, model, self._parameters),)

    def receive(self, message: Message) -> None:
        self.inbox.offer(message)
        self.live.add(message.link)

    def forget(self, link: int) -> None:
        self.live.discard(link)

    def aggregate(self) -> None:
        messages = self.inbox.read(self.node.clock)
        links = [message.link for message in messages]
        self.node.explain(messages, [self._weights[link] for link in links])
        mix = partial(self._mix, sorted(self.live), links, Arrival.of(messages))
        inputs = [self._trained, *[message.model for message in messages]]
        (self.model,) = self.program.apply(self.node.index, mix, inputs)

    def _mix(
        self,
        live: list[int],
        links: list[int],
        arrivals: list[Arrival],
        state: Tensors,
        model: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        model, parameters = model.clone(), self._parameters
        for link, arrival, packet in zip(links, arrivals, packets, strict=True):
            indices, values = arrival.entries(packet)
            news = add_entries(torch.zeros_like(model), indices, values)
            state[f"{REPLICA}{link}"] += news[:parameters]
            if parameters < len(model):
                # Statistics arrive as values, not differences, and are averaged in directly.
                pull = torch.zeros_like(model).scatter_(0, indices, self._weights[link])
                model[parameters:].lerp_(news[parameters:], pull[parameters:])
        for link in live:
            model[:parameters].add_(state[f"{REPLICA}{link}"] - state[PUBLIC], alpha=self._weights[link])
        return (model,)
