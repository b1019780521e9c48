"""A graph with every per-node and per-link quantity drawn."""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import repeat

import numpy as np

from dflsim.config.quantities import draw
from dflsim.core.messages import nanoseconds
from dflsim.core.streams import stream
from dflsim.network.channels import Channel, link_keys
from dflsim.network.churn import Outages, while_present
from dflsim.network.coding import Code, parity_chunks, repaired_share
from dflsim.network.graph import Graph
from dflsim.network.losses import Losses
from dflsim.network.media import Medium
from dflsim.network.settings import LinkSettings, NodeSettings


class Network:
    """`node_count` is the number of nodes that train: all of them, or all but a server that comes last."""

    def __init__(
        self,
        graph: Graph,
        node_count: int,
        channel: Channel,
        medium: Medium,
        link: LinkSettings,
        nodes: NodeSettings,
        period: np.ndarray,
        seed: int,
        duration: float | None,
    ) -> None:
        self.graph, self.node_count, self.medium, self.seed = graph, node_count, medium, seed
        self.link_settings, self._channel, self._variation = link, channel, nodes.period_variation

        self.code = cache(partial(Code, fec=link.fec))
        """What goes on the air for a message of a given framing."""

        keys = link_keys(graph)
        self._channel_states = channel.links(graph, seed)
        expected = channel.expected_losses(self._channel_states, duration)
        self.loss = 1 - (1 - expected) * (1 - graph.loss)
        self.latency = graph.latency + draw(link.latency, seed, "link.latency", keys)
        self.jitter = draw(link.jitter, seed, "link.jitter", keys)
        bandwidth = np.inf if link.bandwidth is None else link.bandwidth
        self.bandwidth = np.minimum(graph.bandwidth, draw(bandwidth, seed, "link.bandwidth", keys))

        keys = np.arange(node_count)
        self.period = period
        self.clock_offset = draw(nodes.clock_offset, seed, "nodes.clock_offset", keys)
        self.clock_drift = draw(nodes.clock_drift, seed, "nodes.clock_drift", keys)
        self.power = (
            None
            if nodes.power is None
            else np.column_stack(
                [draw(watts, seed, f"nodes.power.{name}", keys) for name, watts in nodes.power]
            )
        )
        """For each node, its watts while it transmits, receives and computes."""
        self.node_outages = nodes.churn.outages(graph.names[:node_count], seed)
        if (motion := graph.motion) is not None:
            spans = motion.times[np.column_stack([motion.firsts, motion.lasts])].tolist()
            for node, (first, last) in enumerate(spans):
                gone = last if last < (duration or 0) else math.inf
                if first > 0 or gone < math.inf:
                    outages = self.node_outages.get(node, iter(()))
                    self.node_outages[node] = while_present(outages, first, gone)

    @property
    def has_airtime(self) -> bool:
        return self.medium.shared or bool(np.isfinite(self.bandwidth).any())

    @property
    def delivery(self) -> np.ndarray:
        """The share of chunks that each link is expected to deliver, within its tries."""
        return 1 - self.loss**self.link_settings.tries

    def repaired(self, chunks: int) -> np.ndarray:
        """The same after error correction over messages of so many chunks, were losses independent."""
        parity = parity_chunks(chunks, self.link_settings.fec)
        return repaired_share(self.delivery, chunks, parity) if parity else self.delivery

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
