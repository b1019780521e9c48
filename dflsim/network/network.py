"""A graph with every per-node and per-link quantity drawn."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from dflsim.config.quantities import draw
from dflsim.core.framing import pack
from dflsim.core.messages import SECOND, nanoseconds
from dflsim.core.streams import stream
from dflsim.errors import InputError
from dflsim.network.channels import Channel, LinkState, link_keys
from dflsim.network.churn import Outages
from dflsim.network.graph import Graph
from dflsim.network.settings import LinkSettings, NodeSettings

LOOKAHEAD_CHUNKS = 512
"""Drawing about this many chunks at once hides the cost of a draw when messages are small."""


class Losses:
    """The fate of one link's chunks, in the order in which they are sent."""

    __slots__ = ("_bits", "_channel", "_count", "_graph_loss", "_graph_rng", "_link")

    def __init__(self, channel: Channel, link: LinkState, graph_loss: float, seed: int) -> None:
        link.rng = stream(seed, "channel", link.source, link.target)
        self._channel, self._link, self._graph_loss = channel, link, graph_loss
        self._graph_rng = stream(seed, "graph loss", link.source, link.target) if graph_loss else None
        self._bits = self._count = 0

    def take(self, chunks: int, now: int) -> int:
        """The mask of the next chunks."""
        if chunks > self._count:
            self._draw(chunks - self._count, now)
        bits = self._bits & ((1 << chunks) - 1)
        self._bits >>= chunks
        self._count -= chunks
        return bits

    def _draw(self, chunks: int, now: int) -> None:
        if self._channel.time_varying:
            self._link.time = now / SECOND
        else:
            chunks = max(chunks, LOOKAHEAD_CHUNKS)
        arrived = np.asarray(self._channel.arrivals(self._link, chunks))
        if arrived.shape != (chunks,) or arrived.dtype != bool:
            raise InputError(f"channel: arrivals() must return {chunks} booleans, one for each chunk")
        if self._graph_rng is not None:
            arrived = arrived & (self._graph_rng.random(chunks) >= self._graph_loss)
        self._bits |= pack(arrived) << self._count
        self._count += chunks


class Network:
    """`node_count` is the number of nodes that train: all of them, or all but a server that comes last."""

    def __init__(
        self,
        graph: Graph,
        node_count: int,
        channel: Channel,
        link: LinkSettings,
        nodes: NodeSettings,
        seed: int,
    ) -> None:
        self.graph, self.node_count, self.seed = graph, node_count, seed
        self.link_settings, self._channel, self._variation = link, channel, nodes.period_variation

        keys = link_keys(graph)
        self._channel_states = channel.links(graph, seed)
        self.loss = 1 - (1 - np.array([state.loss for state in self._channel_states])) * (1 - graph.loss)
        self.latency = graph.latency + draw(link.latency, seed, "link.latency", keys)
        self.jitter = draw(link.jitter, seed, "link.jitter", keys)
        bandwidth = np.inf if link.bandwidth is None else link.bandwidth
        self.bandwidth = np.minimum(graph.bandwidth, draw(bandwidth, seed, "link.bandwidth", keys))

        keys = np.arange(node_count)
        self.period = draw(nodes.period, seed, "nodes.period", keys)
        self.clock_offset = draw(nodes.clock_offset, seed, "nodes.clock_offset", keys)
        self.clock_drift = draw(nodes.clock_drift, seed, "nodes.clock_drift", keys)
        self.node_outages = nodes.churn.outages(graph.names[:node_count], seed)

    @property
    def delivery(self) -> np.ndarray:
        """The share of chunks that each link is expected to deliver, within its tries."""
        return 1 - self.loss**self.link_settings.tries

    def losses(self) -> list[Losses]:
        states = zip(self._channel_states, self.graph.loss.tolist(), strict=True)
        return [Losses(self._channel, state, graph_loss, self.seed) for state, graph_loss in states]

    def link_outages(self) -> dict[int, Outages]:
        if (flap := self.link_settings.flap) is None:
            return {}
        return {
            link: flap.draw(stream(self.seed, "flap", state.source, state.target))
            for link, state in enumerate(self._channel_states)
        }

    def step_times(self, node: int) -> Iterator[int]:
        """The nanoseconds that each of the node's steps takes."""
        period = float(self.period[node])
        if self._variation < 1e-9:
            return repeat(nanoseconds(period))
        rng, shape = stream(self.seed, "step time", node), self._variation**-2
        return (max(1, nanoseconds(rng.gamma(shape, mean / shape))) for mean in repeat(period))
