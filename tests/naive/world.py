"""What gossip and server rounds share: the drawn inputs, the links and the attackers."""

import math

import numpy as np
import torch

from dflsim.compute.minibatches import Minibatches
from dflsim.config.quantities import draw
from dflsim.scenario.build import build_network
from naive.compression import Compression
from naive.learning import Learner
from naive.noise import Draws


class World:
    def __init__(self, scenario, traced):
        self.scenario, self.traced, self.network = scenario, traced, build_network(scenario)
        self.nodes, graph, train = self.network.node_count, self.network.graph, scenario.train
        self.links = list(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True))
        self.losses, self.bytes_sent = dict(zip(self.links, self.network.losses(), strict=True)), 0
        self.data = scenario.data.load(scenario.seed, self.nodes)
        self.shards = scenario.data.split(self.data, scenario.seed, self.nodes).shards
        self.steps = draw(
            train.epochs or train.steps,
            scenario.seed,
            f"train.{'epochs' if train.epochs else 'steps'}",
            np.arange(self.nodes),
        )
        if train.epochs:
            self.steps = np.ceil(
                self.steps * [math.ceil(len(each) / train.batch_size) for each in self.shards]
            )
        self.steps = np.rint(self.steps).astype(int)
        self.minibatches = Minibatches(self.shards, train.batch_size, self.steps, scenario.seed)
        self.attacks = scenario.attack.attackers(graph.names[: self.nodes], scenario.seed)
        self.learners = [Learner(self, node) for node in range(self.nodes)]
        self.initial = [learner.vector() for learner in self.learners]
        self.d = self.learners[0].length
        self.statistics = len(self.initial[0]) - self.d
        self.compression = Compression(scenario.compression, self.d)
        self.wire_format = self.compression.wire_format(self.statistics)

    def transmit(self, link, wire_format):
        """For each entry whether it arrives, and the share of chunks that do."""
        chunks = []
        for entries, bits, header in wire_format:
            capacity = (self.scenario.channel.chunk_bytes - header) * 8 // bits
            for first in range(0, entries, capacity):
                chunks.append(min(capacity, entries - first))
                self.bytes_sent += header + math.ceil(chunks[-1] * bits / 8)
        mask = self.losses[link].take(len(chunks), 0)
        arrived = [bool(mask >> chunk & 1) for chunk in range(len(chunks))]
        return torch.tensor(arrived).repeat_interleave(torch.tensor(chunks)), sum(arrived) / len(chunks)

    def with_statistics(self, chosen):
        return torch.tensor([*chosen, *range(self.d, self.d + self.statistics)])

    def claim(self, node, step, model, models=()):
        """What the node says that its model is."""
        attack, d, lie = self.scenario.attack, self.d, model.clone()
        if not self.attacks[node]:
            return model
        if attack.kind == "sign_flip":
            lie[:d] *= -attack.scale
        if attack.kind == "gaussian":
            noise = Draws(self.scenario.seed, "attack", node, step).normal(d)
            lie[:d] += attack.sigma * noise
        if attack.kind == "alie":
            honest = torch.stack([each[:d] for i, each in enumerate(models) if not self.attacks[i]])
            lie[:d] = honest.mean(0) - attack.z * honest.std(0, correction=0)
        return lie
