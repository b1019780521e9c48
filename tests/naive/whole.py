"""Gradient tracking, outer momentum, Krum, PowerSGD, and the servers that do more than average."""

import math
import statistics

import torch

from naive.compression import Feedback
from naive.peers import Dense
from naive.server import Server


class Averaging(Dense):
    def average(self, own):
        """Each coordinate's mean over the node and the letters that have it."""
        length = len(own)
        total = own + sum(torch.where(each.mask[:length], each.content[:length], 0) for each in self.inbox)
        return total / (1 + sum(each.mask[:length] for each in self.inbox))


class DiLoCo(Averaging):
    """PyTorch's own SGD is the outer optimizer."""

    def __init__(self, world, index):
        super().__init__(world, index)
        self.outer = torch.nn.Parameter(self.model[: self.d].clone())
        self.optimizer = torch.optim.SGD([self.outer], self.rule.lr, self.rule.momentum, nesterov=True)

    def send(self):
        self.trained = self.train(self.model).clone()
        self.outer.data, self.outer.grad = self.model[: self.d].clone(), (self.model - self.trained)[: self.d]
        self.optimizer.step()
        self.trained[: self.d] = self.outer.data
        return self.claim(self.trained)

    def aggregate(self):
        self.expire()
        self.model = self.average(self.trained)


class GradientTracking(Averaging):
    """The textbook recursion, which keeps y and the last gradient."""

    def __init__(self, world, index):
        super().__init__(world, index)
        self.y, self.g, self.given = torch.zeros(3, self.d)
        self.seen = {}
        world.wire_format = [(len(self.model), 32, 0), (self.d, 32, 0)]

    def send(self):
        self.trained = self.train(self.model).clone()
        g = (self.model - self.trained)[: self.d]
        self.y, self.g = self.y + g - self.g, g
        self.trained[: self.d] = self.model[: self.d] - self.y
        self.y = self.y / (1 + sum(source == self.index for source, _ in self.world.links))
        self.given = self.given + self.y
        return torch.cat([self.claim(self.trained), self.given])

    def receive(self, letter):
        if letter.number > self.numbers.get(letter.sender, 0):
            self.numbers[letter.sender] = letter.number
            self.inbox = [held for held in self.inbox if held.sender != letter.sender] + [letter]
            newest = self.seen.setdefault(letter.sender, torch.zeros(2, self.d))[0]
            arrived = letter.mask[-self.d :]
            newest[arrived] = letter.content[-self.d :][arrived]

    def aggregate(self):
        self.expire()
        self.model = self.average(self.trained)
        for newest, counted in self.seen.values():
            self.y = self.y + newest - counted
            counted.copy_(newest)


def krum(rule, votes, otherwise):
    """`votes` has a voter's values and mask."""
    n = len(votes)
    f = max(0, (n - 3) // 2) if rule.attackers is None else rule.attackers
    in_use = sum(mask & (values != 0) for values, mask in votes) > 0

    def distance(first, second):
        both = first[1] & second[1] & in_use
        return float(((first[0] - second[0])[both].double() ** 2).mean()) if both.any() else math.inf

    def score(vote):
        nearest = sorted(distance(vote, other) for other in votes if other is not vote)
        return sum(nearest[: max(1, n - f - 2)])

    best = sorted(votes, key=score)[: rule.keep]
    count = sum(mask for _, mask in best)
    return torch.where(count > 0, sum(values * mask for values, mask in best) / count, otherwise)


class Krum(Averaging):
    def aggregate(self):
        self.expire()
        own, d = self.trained[: self.d], self.d
        heard = sorted(self.inbox, key=lambda letter: list(self.numbers).index(letter.sender))
        votes = [(own, torch.ones(d, dtype=bool)), *[(each.content[:d], each.mask[:d]) for each in heard]]
        self.model = torch.cat([krum(self.rule, votes, own), self.average(self.trained)[d:]])


class PowerSgd:
    """One node's compressor, with Gram-Schmidt in place of a QR decomposition."""

    def __init__(self, world):
        self.rank, self.q, self.shapes = world.scenario.compression.rank, {}, []
        for each in world.learners[0].parameters:
            rows, columns = len(each), each.numel() // len(each)
            shrinks = each.ndim > 1 and self.rank * (rows + columns) < rows * columns
            self.shapes.append((rows, columns) if shrinks else (each.numel(),))
        sizes = [size * (self.rank if len(shape) == 2 else 1) for shape in self.shapes for size in shape]
        self.wire_format = [(size, 32, 0) for size in [*sizes, world.statistics]]

    def __call__(self, vector, noise):
        decoded = list(vector.split([math.prod(shape) for shape in self.shapes]))
        for layer, shape in enumerate(self.shapes):
            if len(shape) == 2:
                m, drawn = decoded[layer].view(shape), noise.normal((shape[1], self.rank))
                columns = []
                for column in (m @ self.q.get(layer, drawn)).T:
                    column = column - sum((column @ other) * other for other in columns)
                    columns.append(column / column.norm())
                p = torch.stack(columns, 1)
                self.q[layer] = m.T @ p
                decoded[layer] = (p @ self.q[layer].T).flatten()
        return torch.cat(decoded)

    def known(self, arrived):
        pieces, known = list(arrived.split([size for size, _, _ in self.wire_format])), []
        for shape in self.shapes:
            if len(shape) == 2:
                rows, columns = (pieces.pop(0).view(size, -1).all(1).tolist() for size in shape)
                known += [row and column for row in rows for column in columns]
            else:
                known += pieces.pop(0).tolist()
        return torch.tensor(known + pieces.pop().tolist())


class WholeServer(Server):
    """Keeps every upload of a round, and works coordinate by coordinate."""

    def __init__(self, world):
        super().__init__(world)
        self.feedback = [Feedback(self.scenario.compression.feedback, self.d) for _ in range(world.nodes)]
        self.powers = [PowerSgd(world) for _ in range(world.nodes) if self.compress.kind == "powersgd"]
        self.m, self.v = torch.zeros(2, self.d)

    def upload(self, i):
        """The values, which of them the server knows, and the client's weight."""
        world, feedback, link = self.world, self.feedback[i], (i, self.world.nodes)
        progress = self.round / self.scenario.server.rounds
        u, end = feedback.update(self.w, lambda start: self.train(i, start), progress)
        if self.powers:
            sent = self.powers[i](u, self.rng(i))
            known = self.powers[i].known(world.transmit(link, self.powers[i].wire_format)[0])
        else:
            chosen, sent = self.compress(u, self.rng(i), contractive=feedback.settings.kind != "none")
            known = torch.zeros(len(end), dtype=bool)
            known[world.with_statistics(chosen)] = world.transmit(link, world.wire_format)[0]
        feedback.keep(u - sent)
        by_rows = getattr(self.rule, "weighting", None) == "samples"
        return torch.cat([sent, end[self.d :]]), known, len(world.shards[i]) if by_rows else 1

    def play(self, clients, _):
        uploads, d = [self.upload(i) for i in sorted(clients)], self.d
        total = sum(weight * values * known for values, known, weight in uploads)
        senders = sum(weight * known for _, known, weight in uploads)
        everyone = sum(weight for _, _, weight in uploads)
        mean = (total / (everyone if self.compress.sparse else senders.clamp(min=1)))[:d]
        votes = [(values[:d], known[:d]) for values, known, _ in uploads if known.any()]
        moved = self.w[:d] - self.scenario.server.lr * self.descent(mean, votes)
        self.w = torch.cat([moved, torch.where(senders > 0, total / senders, self.w)[d:]])

    def descent(self, g, votes):
        rule = self.rule
        if rule.kind == "fedavg":
            return g
        if rule.kind == "fedavgm":
            self.v = rule.momentum * self.v + g
            return g + rule.momentum * self.v if rule.nesterov else self.v
        if rule.kind == "fedadam":
            self.m, self.v = torch.lerp(g, self.m, rule.beta1), torch.lerp(g * g, self.v, rule.beta2)
            return rule.lr * self.m / (self.v**0.5 + rule.tau)
        if rule.kind == "krum":
            return krum(rule, votes, 0)
        if rule.kind == "clipped_gossip":
            pulls = [values * known for values, known in votes]
            radius = rule.radius or statistics.median_low(each.norm() for each in pulls)
            total = sum(each * min(1, radius / each.norm()) for each in pulls)
            return total / sum(known for _, known in votes).clamp(min=1)
        descent = torch.zeros(self.d)
        for c in range(self.d):
            column = sorted(float(values[c]) for values, known in votes if known[c])
            if rule.kind == "median":
                descent[c] = statistics.median(column or [0])
            else:
                trim = len(column) // 3 if rule.trim is None else rule.trim
                descent[c] = statistics.fmean(column[trim : max(0, len(column) - trim)] or [0])
        return descent


PEERS = {"diloco": DiLoCo, "gradient_tracking": GradientTracking, "krum": Krum}
SERVERS = ("fedavgm", "fedadam", "median", "trimmed_mean", "clipped_gossip", "krum")


def has_whole_server(scenario):
    return scenario.aggregator.kind in SERVERS or scenario.compression.kind == "powersgd"
