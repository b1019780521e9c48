"""Topologies that are drawn at random from the run's seed."""

import math
from typing import Self

import networkx as nx
import numpy as np
from pydantic import Field, model_validator

from dflsim.core.streams import integer_seed, stream
from dflsim.network.graph import Graph
from dflsim.network.topologies.base import Generated


class ErdosRenyi(Generated, kind="erdos_renyi"):
    """Each directed link with probability degree / (nodes - 1), plus a directed ring that connects all."""

    degree: float = Field(4, ge=0)
    """Mean out-degree before the ring is added. From nodes - 1 up, the graph is complete."""

    def _probability(self) -> float:
        return min(1, self.degree / max(1, self.nodes - 1))

    def build(self, seed: int) -> Graph:
        # A binomial count of uniformly chosen pairs is the same law as a coin per pair, in linear time.
        random, pairs = stream(seed, "topology"), self.nodes * (self.nodes - 1)
        chosen = random.choice(
            pairs, random.binomial(pairs, self._probability()), replace=False, shuffle=False
        )
        sources, hops = np.divmod(chosen, max(1, self.nodes - 1))
        ring = np.arange(self.nodes)
        targets = (np.r_[sources + hops, ring] + 1) % self.nodes
        return Graph.from_links(self.nodes, np.r_[sources, ring], targets)

    def size(self) -> tuple[int, int]:
        out_degree = 1 + (self.nodes - 2) * self._probability() if self.nodes > 1 else 0
        return self.nodes, round(self.nodes * out_degree)


class Undirected(Generated):
    """A random graph of a given degree whose links run both ways."""

    degree: int = Field(4, ge=1)
    """Neighbours of a node, on average."""

    @model_validator(mode="after")
    def _degree_is_possible(self) -> Self:
        if self.degree >= self.nodes:
            raise ValueError(f"degree {self.degree} needs at least {self.degree + 1} nodes, not {self.nodes}")
        return self

    def draw(self, seed: int) -> nx.Graph:
        raise NotImplementedError

    def build(self, seed: int) -> Graph:
        pairs = np.array(list(self.draw(integer_seed(seed, "topology")).edges))
        return Graph.from_links(self.nodes, pairs[:, 0], pairs[:, 1]).both_ways()

    def size(self) -> tuple[int, int]:
        return self.nodes, self.nodes * self.degree


class RandomRegular(Undirected, kind="random_regular"):
    """Every node has exactly `degree` neighbours, chosen at random."""

    @model_validator(mode="after")
    def _ends_pair_up(self) -> Self:
        if self.nodes * self.degree % 2:
            raise ValueError(f"nodes times degree must be even, and {self.nodes} x {self.degree} is not")
        return self

    def draw(self, seed: int) -> nx.Graph:
        # networkx draws again until no pair repeats, which takes very long on dense graphs.
        if 2 * self.degree > self.nodes:
            return nx.complement(nx.random_regular_graph(self.nodes - 1 - self.degree, self.nodes, seed))
        return nx.random_regular_graph(self.degree, self.nodes, seed)


class SmallWorld(Undirected, kind="small_world"):
    """Watts and Strogatz's graph: a ring of near neighbours, with some links moved at random."""

    degree: int = Field(4, ge=2, multiple_of=2)
    """Neighbours of a node before rewiring; an even number."""
    rewire: float = Field(0.1, ge=0, le=1)
    """Probability that a link is moved."""

    def draw(self, seed: int) -> nx.Graph:
        return nx.watts_strogatz_graph(self.nodes, self.degree, self.rewire, seed)


class ScaleFree(Undirected, kind="scale_free"):
    """Barabási and Albert's graph: each new node prefers well-linked neighbours, so hubs grow."""

    degree: int = Field(4, ge=2, multiple_of=2)
    """Mean degree in a large graph; an even number, since each new node picks half as many neighbours."""

    def draw(self, seed: int) -> nx.Graph:
        return nx.barabasi_albert_graph(self.nodes, self.degree // 2, seed)


class Geometric(Generated, kind="geometric"):
    """Nodes at random places in a square, linked wherever they are within radio range."""

    side: float = Field(100, ge=1e-6, le=1e9)
    """The square's side in metres."""
    range: float | None = Field(None, gt=0)
    """Radio range in metres. Default: the shortest, to within 5%, that connects the nodes."""

    def build(self, seed: int) -> Graph:
        positions = stream(seed, "topology").uniform(0, self.side, (self.nodes, 2))
        places = Graph.from_links(self.nodes, [], [], positions=positions)
        if self.range:
            return places.within_range(self.range)
        reach = float(np.linalg.norm(positions[1:] - positions[0], axis=1).min(initial=self.side))
        while not (graph := places.within_range(reach)).strongly_connected:
            reach *= 1.05
        return graph

    def size(self) -> tuple[int, int]:
        # Isolated nodes vanish at a degree near log(nodes); the square's border asks for somewhat more.
        share = (
            math.pi * min(1, self.range / self.side) ** 2
            if self.range
            else 1.5 * math.log(self.nodes) / self.nodes
        )
        return self.nodes, round(self.nodes * (self.nodes - 1) * min(1, share))
