"""The directed graph that a run takes place on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from dflsim.errors import InputError
from dflsim.network.contacts import Contacts, Motion, merged

UNSTATED = {"loss": 0.0, "latency": 0.0, "bandwidth": math.inf}
"""A link's values where the graph says nothing."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered in node order. Links are sorted by (source, target), with no loops or repeats."""

    names: list[str]
    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    loss: NDArray[np.float64]
    """What the graph itself says of each link: 0, 0 and infinity where it says nothing."""
    latency: NDArray[np.float64]
    bandwidth: NDArray[np.float64]
    positions: NDArray[np.float64] | None = None
    """Coordinates in metres, a row per node. Moving nodes start there."""
    loss_from_trace: bool = False
    """Whether `loss` is the mean of a delivery trace, whose place a replay takes."""
    blank_bandwidth: str = ""
    """Where the graph's file first leaves a bandwidth blank, if it does."""
    contacts: Contacts | None = None
    """When each link exists, where links come and go. They are then the pairs that meet during the run."""
    motion: Motion | None = None

    @classmethod
    def from_links(
        cls,
        nodes: int | list[str],
        sources: ArrayLike,
        targets: ArrayLike,
        values: dict[str, NDArray[np.float64]] | None = None,
        positions: NDArray[np.float64] | None = None,
    ) -> Graph:
        """Sorts the links, drops loops and keeps the first of repeats. `values` has keys of UNSTATED."""
        names = list(map(str, range(nodes))) if isinstance(nodes, int) else nodes
        sources, targets = np.asarray(sources, np.int64), np.asarray(targets, np.int64)
        _, kept = np.unique(sources * len(names) + targets, return_index=True)
        kept = kept[sources[kept] != targets[kept]]
        loss, latency, bandwidth = (
            values[name][kept] if values and name in values else np.full(len(kept), unstated)
            for name, unstated in UNSTATED.items()
        )
        return cls(names, sources[kept], targets[kept], loss, latency, bandwidth, positions)

    @classmethod
    def from_contacts(
        cls,
        names: list[str],
        ones: NDArray[np.int64],
        others: NDArray[np.int64],
        starts: NDArray[np.float64],
        ends: NDArray[np.float64],
        duration: float,
    ) -> Graph:
        """Links both ways between nodes that meet during the run. Contacts may overlap, in any order."""
        starts = np.maximum(starts, 0)
        kept = (starts <= duration) & (starts < ends) & (ones != others)
        ones, others = ones[kept], others[kept]
        keys = np.r_[ones * len(names) + others, others * len(names) + ones]
        keys, starts, ends = merged(keys, np.tile(starts[kept], 2), np.tile(ends[kept], 2))
        pairs, links = np.unique(keys, return_inverse=True)
        graph = cls.from_links(names, *np.divmod(pairs, len(names)))
        return replace(graph, contacts=Contacts(links, starts, ends, duration))

    def both_ways(self) -> Graph:
        """With each missing reverse link added, as a copy of the link that is there."""
        values = {name: np.tile(getattr(self, name), 2) for name in UNSTATED}
        sources, targets = np.r_[self.sources, self.targets], np.r_[self.targets, self.sources]
        graph = Graph.from_links(self.names, sources, targets, values, self.positions)
        return replace(graph, loss_from_trace=self.loss_from_trace, blank_bandwidth=self.blank_bandwidth)

    def at(self, names: list[str], positions: ArrayLike) -> Graph:
        """With positions, which are given in the order of `names`."""
        row = {name: at for at, name in enumerate(names)}
        return replace(self, positions=np.asarray(positions, float)[[row[name] for name in self.names]])

    def check_bandwidth(self, filled: bool) -> None:
        """Refuses a blank bandwidth, unless the scenario's `link.bandwidth` has `filled` it."""
        if self.blank_bandwidth and not filled:
            raise InputError(
                f"{self.blank_bandwidth}: the bandwidth is not stated; "
                "write it (inf is unlimited), or set link.bandwidth"
            )

    def within_range(self, radio_range: float) -> Graph:
        """The same nodes, linked wherever they are at most this far apart."""
        # The margin keeps a pair at exactly the range from depending on rounding.
        pairs = KDTree(self.positions).query_pairs(radio_range * (1 + 1e-12), output_type="ndarray")
        return Graph.from_links(self.names, pairs[:, 0], pairs[:, 1], positions=self.positions).both_ways()

    def adjacency(self) -> sparse.csr_array:
        """Entry (source, target) is 1 for each link."""
        shape = (len(self.names),) * 2
        return sparse.csr_array((np.ones(len(self.sources)), (self.sources, self.targets)), shape=shape)

    @cached_property
    def symmetric(self) -> bool:
        """Whether every link has a reverse link, whatever their values."""
        count = len(self.names)
        return np.array_equal(
            self.sources * count + self.targets, np.sort(self.targets * count + self.sources)
        )

    @cached_property
    def strong_components(self) -> int:
        """The number of largest groups whose nodes all reach each other."""
        return int(csgraph.connected_components(self.adjacency(), connection="strong", return_labels=False))

    @property
    def strongly_connected(self) -> bool:
        return self.strong_components == 1

    def to_networkx(self) -> nx.DiGraph:
        """Nodes by name, with `pos` where known; links with `loss`, `latency` and `bandwidth`."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self.names)
        if self.positions is not None:
            nx.set_node_attributes(graph, dict(zip(self.names, self.positions.tolist(), strict=True)), "pos")
        values = np.column_stack([getattr(self, name) for name in UNSTATED]).tolist()
        for source, target, row in zip(self.sources, self.targets, values, strict=True):
            graph.add_edge(self.names[source], self.names[target], **dict(zip(UNSTATED, row, strict=True)))
        return graph
