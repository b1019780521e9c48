"""Rounds with a server."""

import numpy as np
import torch

from dflsim.core.streams import stream
from naive.compression import Compression, Feedback, compression_stream
from naive.learning import scheduled_rate


class Tally:
    """The uploads of one kind in one round."""

    def __init__(self, world, compression, statistics):
        self.world, self.compression, self.statistics = world, compression, statistics
        self.sum, self.senders = torch.zeros(2, world.d + statistics)
        self.participants = 0

    def upload(self, client, chosen, vector, model=None, weight=1):
        """Sends `vector` at the chosen coordinates, and the statistics of `model`."""
        world = self.world
        arrived, _ = world.transmit((client, world.nodes), self.compression.wire_format(self.statistics))
        if self.statistics:
            chosen, vector = world.with_statistics(chosen), torch.cat([vector, model[world.d :]])
        indices = torch.as_tensor(chosen)[arrived]
        self.sum[indices] += weight * vector[indices]
        self.senders[indices] += weight
        self.participants += weight

    def mean(self, over_senders=False):
        sparse = self.compression.sparse and not over_senders
        return (self.sum / (max(1, self.participants) if sparse else self.senders.clamp(min=1)))[
            : self.world.d
        ]

    def move(self, model, change):
        moved = torch.where(self.senders > 0, self.sum / self.senders, model)
        moved[: self.world.d] = model[: self.world.d] + change
        return moved


class Server:
    def __init__(self, world):
        self.world, self.scenario, self.d = world, world.scenario, world.d
        self.rule, self.compress, self.w = self.scenario.aggregator, world.compression, world.initial[0]
        self.steps = [0] * world.nodes

    def run(self):
        world, settings = self.world, self.scenario.server
        for self.round in range(1, settings.rounds + 1):
            order = stream(self.scenario.seed, "participants", self.round).permutation(world.nodes)
            sampled = order[: max(1, int(settings.participation * world.nodes + 0.5))]
            clients = [client for client in sampled.tolist() if world.learners[client].has_data]
            self.lr = scheduled_rate(self.scenario.train, self.round, settings.rounds)
            for client in clients:
                self.steps[client] += 1
                world.learners[client].reset_optimizer()
            if clients:
                self.play(clients, Tally(world, self.compress, world.statistics))
        return [self.w] * world.nodes

    def train(self, client, start, correction=None):
        end = self.world.learners[client].train(start, self.lr, correction)
        return self.world.claim(client, self.steps[client], end)

    def rng(self, client):
        return compression_stream(self.scenario, client, self.steps[client])


class FedAvg(Server):
    def __init__(self, world):
        super().__init__(world)
        self.feedback = [Feedback(self.scenario.compression.feedback, self.d) for _ in range(world.nodes)]

    def play(self, clients, tally):
        for i in clients:
            feedback, progress = self.feedback[i], self.round / self.scenario.server.rounds
            u, end = feedback.update(self.w, lambda start, i=i: self.train(i, start), progress)
            chosen, sent = self.compress(u, self.rng(i), contractive=feedback.settings.kind != "none")
            feedback.keep(u - sent)
            tally.upload(
                i, chosen, sent, end, len(self.world.shards[i]) if self.rule.weighting == "samples" else 1
            )
        self.w = tally.move(self.w, -self.scenario.server.lr * tally.mean(self.rule.average == "senders"))


class Cser(Server):
    def __init__(self, world):
        super().__init__(world)
        self.own, self.e = self.w[: self.d].repeat(world.nodes, 1), torch.zeros(world.nodes, self.d)
        self.c1 = Compression(self.scenario.compression, self.d, self.rule.reset_ratio)

    def play(self, clients, tally):
        resets, d = Tally(self.world, self.c1, 0), self.d
        for i in clients:
            end, rng = self.train(i, torch.cat([self.own[i], self.w[d:]])), self.rng(i)
            g = self.own[i] - end[:d]
            chosen, sent = self.compress(g, rng)
            tally.upload(i, chosen, sent, end)
            self.own[i] -= g - sent
            self.e[i] -= g - sent
            if self.round % self.rule.reset_every == 0:
                chosen, sent = self.c1(self.e[i], rng)
                resets.upload(i, chosen, sent)
                self.own[i] -= sent
                self.e[i] -= sent
        self.own += resets.mean() - self.scenario.server.lr * tally.mean()
        self.w = torch.cat([self.own.mean(0), tally.move(self.w, 0)[d:]])


class EfReset(Server):
    """In the signs of the SA-PEF authors' code, where an update is end - start."""

    def __init__(self, world):
        super().__init__(world)
        self.e, self.last_sent, self.e_bar = torch.zeros(world.nodes, self.d), {}, {}
        self.c1 = Compression(self.scenario.compression, self.d, self.rule.reset_ratio)

    def as_descent(self, compress, vector, rng):
        """Which way `sign` rounds a zero depends on the sign convention."""
        chosen, sent = compress(-vector, rng)
        return chosen, -sent

    def play(self, clients, tally):
        resets, d = Tally(self.world, self.c1, 0), self.d
        for i in clients:
            if self.round - 1 in self.e_bar and i in self.last_sent:
                self.e[i] += self.last_sent.pop(i) - self.e_bar[self.round - 1]
            end, rng = self.train(i, self.w), self.rng(i)
            u = (end - self.w)[:d] + self.e[i]
            chosen, sent = self.as_descent(self.compress, u, rng)
            tally.upload(i, chosen, sent, end, len(self.world.shards[i]))
            self.e[i] = u - sent
            if self.round % self.rule.reset_every == 0:
                chosen, self.last_sent[i] = self.as_descent(self.c1, self.e[i], rng)
                resets.upload(i, chosen, self.last_sent[i])
                self.e[i] -= self.last_sent[i]
        if resets.senders.any():
            self.e_bar[self.round] = resets.mean()
        self.w = tally.move(self.w, self.scenario.server.lr * tally.mean(over_senders=True) + resets.mean())


class Scaffold(Server):
    def __init__(self, world):
        super().__init__(world)
        self.c, (self.c_i, self.v) = torch.zeros(self.d), torch.zeros(2, world.nodes, self.d)

    def play(self, clients, tally):
        changes, d = Tally(self.world, self.compress, 0), self.d
        for i in clients:
            end = self.train(i, self.w, self.c - self.c_i[i])
            change = self.world.learners[i].mean_gradient - self.c
            self.c_i[i] += change
            tally.upload(i, range(d), (end - self.w)[:d], end)
            changes.upload(i, range(d), change)
        self.w = tally.move(self.w, self.scenario.server.lr * tally.mean())
        self.c = self.c + changes.sum / self.world.nodes


class Scafcom(Scaffold):
    def play(self, clients, tally):
        beta = self.rule.beta
        for i in clients:
            end = self.train(i, self.w, self.c - self.c_i[i])
            gradient = self.world.learners[i].mean_gradient + self.c_i[i] - self.c
            self.v[i] = (1 - beta) * self.v[i] + beta * gradient
            chosen, delta = self.compress(self.v[i] - self.c_i[i], self.rng(i))
            self.c_i[i] += delta
            tally.upload(i, chosen, delta, end)
        steps = np.mean([self.world.steps[i] for i, shard in enumerate(self.world.shards) if len(shard)])
        size = self.scenario.server.lr * self.lr * steps
        self.w = tally.move(self.w, -size * (tally.mean() + self.c))
        self.c = self.c + tally.sum[: self.d] / self.world.nodes


def server_of(world):
    kinds = {"fedavg": FedAvg, "cser": Cser, "ef_reset": EfReset, "scaffold": Scaffold, "scafcom": Scafcom}
    return kinds[world.scenario.aggregator.kind](world)
