"""The gossip methods. At each step a peer `send`s and then `aggregate`s."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import torch

from dflsim.core.streams import stream
from dflsim.methods.gossip.mixing_weights import optimal_weights
from naive.compression import Feedback, compression_stream
from naive.weights import client_communication_selection, metropolis


@dataclass
class Letter:
    sender: int
    number: int
    stamp: float
    content: object
    mask: torch.Tensor
    completeness: float
    arrival: float = 0.0


class Peer:
    def __init__(self, world, index):
        self.world, self.index, self.rule, self.d = world, index, world.scenario.aggregator, world.d
        self.model, self.learner = world.initial[index], world.learners[index]
        self.senders = [j for j, i in world.links if i == index]
        self.inbox, self.q_hat, self.numbers = [], {}, {}
        self.step, self.clock, self.lr, self.progress = 0, 0.0, 0.0, 0.0
        self.rng = stream(world.scenario.seed, "aggregator", index)

    def train(self, start):
        return self.learner.train(start, self.lr)

    def claim(self, model):
        return self.world.claim(self.index, self.step, model, [peer.model for peer in self.world.peers])

    def send(self):
        self.trained = self.train(self.model)
        return self.claim(self.trained)

    def receive(self, letter):
        self.inbox.append(letter)

    def usable(self, letter):
        least = {"fedavg": 1, "local": 2}.get(self.rule.kind, getattr(self.rule, "c_min", 0))
        return letter.completeness >= least

    def count(self, sender, completeness):
        beta = getattr(self.rule, "beta", 0.05)
        self.q_hat[sender] = (1 - beta) * self.q_hat.get(sender, completeness) + beta * completeness

    def age(self, letter):
        by_stamp = getattr(self.rule, "age", None) == "timestamp"
        return self.clock - (letter.stamp if by_stamp else letter.arrival)

    def expire(self):
        if self.rule.max_age is not None:
            self.inbox = [letter for letter in self.inbox if self.age(letter) <= self.rule.max_age]

    def weights(self):
        """The node's own weight, and a_j for each letter."""
        rule, inbox = self.rule, self.inbox
        if not inbox:
            return 1, []
        if rule.kind in ("dflaa", "balanced"):
            youngest = min(map(self.age, inbox)) if rule.relative else 0
            return 1, [
                (math.exp(-max(0, self.age(letter) - youngest) / rule.tau) if rule.aoi else 1)
                / (max(self.q_hat[letter.sender], rule.q_floor) if rule.ipw else 1)
                for letter in inbox
            ]
        if rule.kind == "fixed_mix":
            return 1, [(1 - rule.self_weight) / rule.self_weight / len(inbox)] * len(inbox)
        if rule.kind == "ad_psgd":
            chosen = sorted(inbox, key=lambda letter: letter.sender)[int(self.rng.random() * len(inbox))]
            return 1, [int(letter is chosen) for letter in inbox]
        if rule.kind == "soft_dsgd" and rule.weights == "optimal":
            # The optimum is an input here; another test shows that it is one.
            if not hasattr(self.world, "optimum"):
                by_link = optimal_weights(self.world.network.graph, self.world.network.delivery)
                self.world.optimum = dict(zip(self.world.links, by_link, strict=True))
            weights = [self.world.optimum[letter.sender, self.index] for letter in inbox]
            return 1 - sum(weights), weights
        return 1, [1] * len(inbox)

    def robustly(self, own, offers):
        """`offers` has a neighbour's values and mask. Statistics are averaged."""
        rule, model = self.rule, own.clone()
        columns = [(values.tolist(), mask.tolist()) for values, mask in offers]
        for c, mine in enumerate(own.tolist()):
            votes = sorted([mine, *[values[c] for values, mask in columns if mask[c]]])
            if c >= self.d:
                model[c] = statistics.fmean(votes)
            elif rule.kind == "median":
                model[c] = statistics.median(votes)
            elif rule.kind == "trimmed_mean":
                trim = len(votes) // 3 if rule.trim is None else rule.trim
                model[c] = statistics.fmean(votes[trim : len(votes) - trim] or [mine])
        if rule.kind == "clipped_gossip":
            pulls = [((values - own) * mask)[: self.d] for values, mask in offers]
            for z in pulls:
                radius = rule.radius or statistics.median_low(each.norm() for each in pulls)
                model[: self.d] += z * min(1, radius / z.norm()) / (len(offers) + 1)
        return model


ROBUST = ("median", "trimmed_mean", "clipped_gossip")


class Dense(Peer):
    def counts_each_use(self):
        return getattr(self.rule, "estimate", None) == "per_aggregation"

    def receive(self, letter):
        if self.usable(letter) and letter.number > self.numbers.get(letter.sender, 0):
            self.numbers[letter.sender] = letter.number
            if not self.counts_each_use():
                self.count(letter.sender, letter.completeness)
            letter.filled = torch.where(letter.mask, letter.content, self.model)
            self.inbox = [held for held in self.inbox if held.sender != letter.sender] + [letter]

    def filled(self, letter):
        if self.rule.fill == "arrival":
            return letter.filled
        stand_in = self.trained.clone()
        if self.rule.fill == "zero":
            stand_in[: self.d] = 0
        return torch.where(letter.mask, letter.content, stand_in)

    def aggregate(self):
        self.expire()
        if self.rule.kind in ROBUST:
            self.model = self.robustly(self.trained, [(each.content, each.mask) for each in self.inbox])
            return
        if self.counts_each_use():
            for letter in self.inbox:
                self.count(letter.sender, letter.completeness)
        self.mix(*self.weights())

    def mix(self, own, weights):
        others = sum(a * self.filled(letter) for a, letter in zip(weights, self.inbox, strict=True))
        self.model = (own * self.trained + others) / (own + sum(weights))


class Offering(Peer):
    """What both forms of `balanced` put in their headers."""

    def __init__(self, world, index):
        super().__init__(world, index)
        self.intake, self.typical, self.offers = 1, None, {}

    def send(self):
        offer = self.intake**0.6 / max(1, sum(j == self.index for j, _ in self.world.links))
        self.offers[self.step] = offer, offer if self.typical is None else self.typical
        return super().send()

    def hear(self, letters):
        """Each letter's offer, against the typical one."""
        if not letters:
            return np.zeros(0)
        offers, typicals = np.array([self.world.peers[each.sender].offers[each.number] for each in letters]).T
        self.intake, self.typical = offers.sum(), 0.9 * typicals.mean() + 0.1 * offers.mean()
        return offers / self.typical


class Balanced(Offering, Dense):
    def __init__(self, world, index):
        super().__init__(world, index)
        self.counts, self.headers = torch.zeros(world.nodes, dtype=torch.float64), {}

    def send(self):
        self.headers[self.step] = self.counts.clone()
        self.headers[self.step][self.index] += len(self.world.shards[self.index]) > 0
        if self.rule.kappa:
            self.world.bytes_sent += 4 * self.world.nodes * sum(j == self.index for j, _ in self.world.links)
        return super().send()

    def receive(self, letter):
        letter.header, letter.counts_of_fill = (
            self.world.peers[letter.sender].headers[letter.number],
            self.counts,
        )
        super().receive(letter)

    def tilted(self, b):
        p = [z / (z.sum() or 1) for z in (self.headers[self.step], *[each.header for each in self.inbox])]
        c = [letter.completeness for letter in self.inbox]
        m = (p[0] + sum(b[j] * c[j] * p[1 + j] for j in range(len(b)))) / (1 + np.dot(b, c))
        exponents = [-self.rule.kappa * float((each - p[0]) @ m / (m @ m or 1)) for each in p[1:]]
        a = b * np.exp(np.clip(exponents, -3, 3))
        return a * np.dot(b, c) / np.dot(a, c) if len(b) else a

    def mix(self, own, weights):
        firsts = range(0, len(self.model), self.world.scenario.channel.chunk_bytes // 4)
        nobody = sum(letter.mask for letter in self.inbox) == 0
        pairs = list(zip(self.tilted(weights * self.hear(self.inbox)), self.inbox, strict=True))
        kept = {c: 1 / (1 + sum(a for a, each in pairs if each.mask[c] or nobody[c])) for c in firsts}
        everywhere, weights = statistics.fmean(kept.values()), []
        for a, letter in pairs:
            in_its_chunks = statistics.fmean(kept[c] for c in firsts if letter.mask[c])
            weights.append(a * everywhere / in_its_chunks * (letter.mask | nobody))
        super().mix(own, weights)
        by_chunk = []
        for c in firsts:
            terms = [(own, self.headers[self.step])] + [
                (float(a[c]), letter.header if letter.mask[c] else letter.counts_of_fill)
                for a, letter in zip(weights, self.inbox, strict=True)
            ]
            by_chunk.append(sum(a * z for a, z in terms) / sum(a for a, _ in terms))
        self.counts = sum(by_chunk) / len(by_chunk)


class Sparse(Peer):
    def __init__(self, world, index):
        super().__init__(world, index)
        self.feedback = Feedback(world.scenario.compression.feedback, self.d)
        self.sent = self.model[: self.d].clone()

    def send(self):
        u, end = self.feedback.update(self.model, self.train, self.progress)
        proposal = self.model[: self.d] - u
        rng = compression_stream(self.world.scenario, self.index, self.step)
        chosen = self.world.compression.choose(proposal - self.sent, rng)
        self.sent[chosen], u[chosen] = proposal[chosen], 0
        self.feedback.keep(u)
        indices = self.world.with_statistics(chosen)
        self.offer = indices, torch.cat([proposal, end[self.d :]])[indices]
        lies = self.world.attacks[self.index] and self.world.scenario.attack.kind != "label_flip"
        return (indices, self.claim(end)[indices]) if lies else self.offer

    def receive(self, letter):
        for _ in range(self.numbers.get(letter.sender, letter.number) + 1, letter.number):
            self.count(letter.sender, 0)
        self.numbers[letter.sender] = letter.number
        self.count(letter.sender, letter.completeness)
        letter.content = [each[letter.mask] for each in letter.content]
        if self.usable(letter):
            self.inbox.append(letter)

    def aggregate(self):
        self.expire()
        self.model = self.vote() if self.rule.kind in ROBUST else self.blend()
        self.inbox = []

    def offer_weights(self):
        return [1, *self.weights()[1]]

    def blend(self):
        offers = [self.offer, *[letter.content for letter in self.inbox]]
        pull, total = torch.zeros_like(self.model), torch.zeros_like(self.model)
        for a, (indices, values) in zip(self.offer_weights(), offers, strict=True):
            pull[indices] += a * (values - self.model[indices])
            total[indices] += a
        return self.model + pull / total.clamp(min=1)

    def vote(self):
        own, offers = self.model.clone(), {}
        own[self.offer[0]] = self.offer[1]
        for letter in self.inbox:
            values, mask = offers.setdefault(letter.sender, (own * 0, torch.zeros(len(own), dtype=bool)))
            values[letter.content[0]], mask[letter.content[0]] = letter.content[1], True
        return self.robustly(own, list(offers.values()))


class SparseBalanced(Offering, Sparse):
    def __init__(self, world, index):
        super().__init__(world, index)
        self.used = {}

    def offer_weights(self):
        for b, letter in zip(self.weights()[1], self.inbox, strict=True):
            self.used.setdefault(letter.sender, []).append((letter, b, self.step))
        a, offers = {}, self.hear([uses[-1][0] for uses in self.used.values()])
        for offer, (sender, uses) in zip(offers, self.used.items(), strict=True):
            (first, _, then), (last, b, now) = uses[0], uses[-1]
            a[sender] = b * offer / ((last.number - first.number) / (now - then) if now > then else 1)
        divisor = np.clip(max(a.values(), default=1), 1, 8)
        return [1 / divisor, *[a[letter.sender] / divisor for letter in self.inbox]]


class Swift(Dense):
    def receive(self, letter):
        held = [each for each in self.inbox if each.sender == letter.sender]
        if held:
            letter.content = torch.where(letter.mask, letter.content, held[0].content)
            letter.mask = letter.mask | held[0].mask
        super().receive(letter)

    def aggregate(self):
        self.expire()
        before, self.model = self.model, self.trained
        if self.step % (self.rule.skip + 1):
            return
        by_link = client_communication_selection(self.world.links)
        weights = [by_link[letter.sender, self.index] for letter in self.inbox]
        caches = [torch.where(letter.mask, letter.content, before) for letter in self.inbox]
        others, own = sum(w * cache for w, cache in zip(weights, caches, strict=True)), 1 - sum(weights)
        self.model = own * before + others + (self.trained - before)
        self.model[self.d :] = (own * self.trained + others)[self.d :]


class PushSum(Peer):
    """Numerators and weights, per coordinate and in float64."""

    def __init__(self, world, index):
        super().__init__(world, index)
        self.x, self.y = self.model.double(), torch.ones(len(self.model), dtype=torch.float64)

    def send(self):
        trained = self.train(self.model)
        self.x = self.x + (trained - self.model) * (1 if self.rule.kind == "push_sum" else self.y)
        self.x[self.d :] = (trained * self.y)[self.d :]
        shares = 1 + sum(source == self.index for source, _ in self.world.links)
        self.x, self.y = self.x / shares, self.y / shares
        return torch.stack([self.claim(self.x / self.y) * self.y, self.y])

    def aggregate(self):
        for letter in self.inbox:
            x, y = letter.content * letter.mask
            self.x, self.y = self.x + x, self.y + y
        self.model, self.inbox = (self.x / self.y).float(), []


class RobustPushSum(PushSum):
    def __init__(self, world, index):
        super().__init__(world, index)
        self.running_sum, self.seen = 0, {}

    def send(self):
        self.running_sum = self.running_sum + super().send()
        return self.running_sum

    def receive(self, letter):
        if letter.number > self.numbers.get(letter.sender, 0):
            self.numbers[letter.sender], seen = letter.number, self.seen.get(letter.sender, 0)
            self.seen[letter.sender] = torch.where(letter.mask, letter.content, seen)
            letter.content = letter.content - seen
            self.inbox.append(letter)


class Choco(Peer):
    def __init__(self, world, index):
        super().__init__(world, index)
        self.h = {j: world.initial[j][: self.d].clone() for j in [index, *self.senders]}
        self.believed = self.h[index].clone()

    def coded(self, model, copy):
        rng = compression_stream(self.world.scenario, self.index, self.step)
        chosen, difference = self.world.compression(model[: self.d] - copy, rng)
        copy += difference
        indices = self.world.with_statistics(chosen)
        return indices, torch.cat([difference, model[self.d :]])[indices]

    def send(self):
        claimed = super().send()
        self.coded(self.trained, self.h[self.index])
        return self.coded(claimed, self.believed)

    def aggregate(self):
        weights, d, self.model = metropolis(self.world.links), self.d, self.trained.clone()
        for letter in self.inbox:
            for c, value in zip(*[each[letter.mask].tolist() for each in letter.content], strict=True):
                if c < d:
                    self.h[letter.sender][c] += value
                else:
                    self.model[c] += (
                        self.rule.gamma * weights[letter.sender, self.index] * (value - self.model[c])
                    )
        for j in self.senders:
            self.model[:d] += self.rule.gamma * weights[j, self.index] * (self.h[j] - self.h[self.index])
        self.inbox = []


def peer_class(world):
    own_class = {
        "balanced": SparseBalanced if world.compression.sparse else Balanced,
        "swift": Swift,
        "push_sum": PushSum,
        "push_sum_scaled": PushSum,
        "robust_push_sum": RobustPushSum,
        "choco": Choco,
    }
    return own_class.get(world.scenario.aggregator.kind, Sparse if world.compression.sparse else Dense)
