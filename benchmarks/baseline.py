"""DFL-AA in plain PyTorch: a module and an optimizer per node, and one step at a time.

It takes its graph, shards, periods and model from dflsim, so both do the same work. It measures no ages
and writes no files. It covers dense messages and top-k SA-PEF over Bernoulli links without delay.
"""

import copy
import heapq
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from dflsim import Scenario
from dflsim.learning.data import as_inputs
from dflsim.learning.flat import FlatModule, build_module
from dflsim.scenario.build import build_network
from dflsim.scenario.estimate import estimate

TAU, BETA, Q_FLOOR = 5.0, 0.05, 0.05


@dataclass
class Letter:
    sender: int
    time: float
    values: Tensor
    indices: Tensor | None = None


@dataclass
class Peer:
    module: nn.Module
    optimizer: torch.optim.Optimizer
    batches: Iterator[Tensor]
    model: Tensor
    """The tensors of the module are views of `workspace`; this is the model as of the last aggregation."""
    workspace: Tensor
    residual: Tensor | None = None
    sent: Tensor | None = None
    inbox: list[Letter] = field(default_factory=list)
    rates: dict[int, float] = field(default_factory=dict)


def epochs(shard: Tensor, size: int) -> Iterator[Tensor]:
    while len(shard):
        yield from shard[torch.randperm(len(shard), device=shard.device)].split(size)


class Baseline:
    def __init__(self, scenario: Scenario, device: str) -> None:
        self.scenario, self.device = scenario, device
        self.data = data = scenario.data.load(scenario.seed, estimate(scenario, True).nodes)
        self.images = as_inputs(torch.from_numpy(data.train_x)).to(device)
        self.labels = torch.from_numpy(data.train_y).to(device)
        rows = slice(scenario.eval.samples)
        self.test_images = as_inputs(torch.from_numpy(data.test_x[rows])).to(device)
        self.test_labels = torch.from_numpy(data.test_y[rows]).to(device)
        self.rng = np.random.default_rng(scenario.seed)

    def run(self) -> dict[str, float]:
        scenario, began = self.scenario, time.perf_counter()
        network = build_network(scenario)
        template = build_module(scenario.model, self.data.shape, scenario.seed).to(self.device)
        shards = scenario.data.split(self.data, scenario.seed, network.node_count).shards
        peers = [self.peer(copy.deepcopy(template), shard) for shard in shards]
        links: list[list[tuple[Peer, float]]] = [[] for _ in peers]
        for source, target, loss in zip(
            network.graph.sources, network.graph.targets, network.loss, strict=True
        ):
            links[source].append((peers[target], loss))

        step = self.dense_step if scenario.compression.kind == "none" else self.sparse_step
        due = sorted((period, node, 1) for node, period in enumerate(network.period))
        duration, steps, accuracy = scenario.duration or 0, 0, math.nan
        every = scenario.eval.every or duration / 10
        for evaluation in range(1, math.ceil(duration / every) + 1):
            while due[0][0] <= min(evaluation * every, duration):
                now, node, count = due[0]
                step(node, peers[node], links[node], now)
                heapq.heapreplace(due, (network.period[node] * (count + 1), node, count + 1))
                steps += 1
            accuracy = float(torch.stack([self.accuracy(peer) for peer in peers]).mean())
        return {"accuracy": accuracy, "activations": steps, "wall_seconds": time.perf_counter() - began}

    def peer(self, module: nn.Module, shard: np.ndarray) -> Peer:
        flat, train = FlatModule(module), self.scenario.train
        workspace = flat.vector()
        nn.utils.vector_to_parameters(workspace, flat.travelling.values())
        if train.optimizer.kind == "adam":
            optimizer: torch.optim.Optimizer = torch.optim.Adam(module.parameters(), train.lr)
        else:
            optimizer = torch.optim.SGD(module.parameters(), train.lr, train.momentum)
        batches = epochs(torch.from_numpy(shard).to(self.device), train.batch_size)
        return Peer(module, optimizer, batches, workspace.clone(), workspace)

    def trained(self, peer: Peer, start: Tensor) -> Tensor:
        peer.workspace.copy_(start)
        peer.module.train()
        for _, rows in zip(range(self.scenario.train.steps), peer.batches, strict=False):
            peer.optimizer.zero_grad()
            outputs, labels = peer.module(self.images[rows]), self.labels[rows]
            nn.functional.cross_entropy(outputs.flatten(0, -2), labels.flatten()).backward()
            peer.optimizer.step()
        return peer.workspace

    @torch.no_grad()
    def accuracy(self, peer: Peer) -> Tensor:
        peer.workspace.copy_(peer.model)
        peer.module.eval()
        outputs = torch.cat([peer.module(images) for images in self.test_images.split(500)])
        return (outputs.argmax(-1) == self.test_labels).float().mean()

    def transmit(self, sender: int, receiver: Peer, loss: float, entries: int, entry_bytes: int) -> Tensor:
        """Which entries arrive. The receiver's estimate of the link is updated on the way."""
        per_chunk = self.scenario.channel.chunk_bytes // entry_bytes
        chunks = self.rng.random(-(-entries // per_chunk)) >= loss
        rate = receiver.rates.setdefault(sender, chunks.mean())
        receiver.rates[sender] = rate + BETA * (chunks.mean() - rate)
        return torch.from_numpy(chunks.repeat(per_chunk)[:entries]).to(self.device)

    def weights(self, peer: Peer) -> list[float]:
        newest = max((letter.time for letter in peer.inbox), default=0)
        return [
            math.exp((letter.time - newest) / TAU) / max(peer.rates[letter.sender], Q_FLOOR)
            for letter in peer.inbox
        ]

    def dense_step(self, node: int, peer: Peer, links: list[tuple[Peer, float]], now: float) -> None:
        model = self.trained(peer, peer.model)
        for receiver, loss in links:
            filled = model.where(self.transmit(node, receiver, loss, len(model), 4), receiver.model)
            receiver.inbox = [letter for letter in receiver.inbox if letter.sender != node]
            receiver.inbox.append(Letter(node, now, filled))
        weights = self.weights(peer)
        for weight, letter in zip(weights, peer.inbox, strict=True):
            model.add_(letter.values, alpha=weight)
        torch.div(model, 1 + sum(weights), out=peer.model)

    def sparse_step(self, node: int, peer: Peer, links: list[tuple[Peer, float]], now: float) -> None:
        compressor = self.scenario.compression
        assert compressor.feedback is not None
        if peer.residual is None or peer.sent is None:
            peer.residual, peer.sent = torch.zeros_like(peer.model), peer.model.clone()
        start = peer.model.sub(peer.residual, alpha=compressor.feedback.step_ahead(0))
        peer.residual += start - self.trained(peer, start)
        proposal = peer.model - peer.residual
        scores = (proposal - peer.sent).abs_()
        indices = scores.topk(compressor.entries(len(scores)), sorted=False).indices.sort().values
        values = peer.sent[indices] = proposal[indices]
        peer.residual.index_fill_(0, indices, 0)
        for receiver, loss in links:
            arrived = self.transmit(node, receiver, loss, len(indices), 8)
            receiver.inbox.append(Letter(node, now, values[arrived], indices[arrived]))
        pull, total = torch.zeros_like(start), torch.zeros_like(start)
        offers = [Letter(node, now, values, indices), *peer.inbox]
        for weight, offer in zip([1.0, *self.weights(peer)], offers, strict=True):
            assert offer.indices is not None
            pull.index_add_(0, offer.indices, offer.values - peer.model[offer.indices], alpha=weight)
            total.index_add_(0, offer.indices, torch.full_like(offer.values, weight))
        peer.model.addcdiv_(pull, total.clamp_(min=1))
        peer.inbox.clear()
