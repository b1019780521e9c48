"""What gossip and server rounds have in common: hosts, links, outages and windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dflsim.core.messages import Payload, nanoseconds
from dflsim.core.node import Node
from dflsim.core.operations import Version
from dflsim.engine.links import Host, Link, Receiver
from dflsim.engine.radios import Radio
from dflsim.engine.timeline import OUTAGE, Log, Process, Timeline
from dflsim.methods.protocol import Agent, LinkWeights, Setup
from dflsim.network.churn import Outages
from dflsim.network.network import Network


@dataclass(frozen=True)
class Plan:
    """Positions count nanoseconds in gossip, and rounds with a server."""

    horizon: int
    evaluate_every: int
    learning_rate: Callable[[int], float]
    queue: int | None
    """Messages that may wait at a busy link; None keeps the newest only."""


class Simulation:
    link_weights: LinkWeights
    agents: Sequence[Agent] = ()
    radios: Sequence[Radio] = ()
    """One for each node, on a shared medium."""

    def __init__(self, network: Network, setup: Setup, plan: Plan, receivers: Sequence[Receiver]) -> None:
        self.network, self.nodes, self.plan = network, setup.nodes, plan
        self.timeline, self.log = Timeline(), Log()
        self.position = 0
        """The time in ns, or the round's number, of the latest step or evaluation."""
        self._evaluate = self.finished = False

        clocks = zip(network.clock_offset.tolist(), network.clock_drift.tolist(), strict=True)
        self.hosts = [Host(node, nanoseconds(offset), drift) for node, (offset, drift) in enumerate(clocks)]
        self.hosts += [Host(node, 0, 0.0) for node in range(network.node_count, len(network.graph.names))]
        self.links = []
        ends = zip(
            network.graph.sources.tolist(), network.graph.targets.tolist(), network.losses(), strict=True
        )
        for index, (source, target, losses) in enumerate(ends):
            hosts = self.hosts[source], self.hosts[target]
            link = Link(
                self.timeline, self.log, network, index, losses, *hosts, receivers[target], plan.queue
            )
            self.links.append(link)
            link.source.out_links.append(link)

        for node, outages in network.node_outages.items():
            self.timeline.process(self._outages(outages, partial(self._switch_node, node)))
        for index, outages in network.link_outages().items():
            self.timeline.process(self._outages(outages, partial(self._switch_link, self.links[index])))

    def run_window(self, steps: int) -> bool:
        """Runs until the log holds this many steps or it is time to evaluate. Returns whether it is."""
        logged, step, self._evaluate = self.log.steps, self.timeline.step, False
        while not self._evaluate and len(logged) < steps:
            step()
        return self._evaluate

    def models(self) -> list[Version]:
        """Each node's model, as of its last aggregation."""
        raise NotImplementedError

    def rates(self) -> dict[int, float]:
        """The receivers' q_hat, by link."""
        raise NotImplementedError

    def in_flight(self) -> list[Payload]:
        holders: list[Link | Radio] = [*self.links, *self.radios]
        return [payload for each in holders for payload in each.in_flight()]

    def _begin_step(self, node: Node, now: int, position: int) -> None:
        self.log.steps.append((now, node.index))
        self.position = position
        node.step += 1
        self._name_occasion(node)
        node.clock = self.hosts[node.index].clock(now)
        node.lr, node.progress = self.plan.learning_rate(position), position / self.plan.horizon

    def _name_occasion(self, node: Node) -> None:
        node.program.occasion = "node", node.index, "step", node.step

    def _pause_to_evaluate(self, position: int) -> None:
        self.position, self._evaluate, self.finished = position, True, position == self.plan.horizon

    def _outages(self, outages: Outages, switch: Callable[[bool], None]) -> Process:
        for outage in outages:
            for seconds, up in zip(outage, (False, True), strict=True):
                if seconds == math.inf:
                    return
                yield self.timeline.after(max(0, nanoseconds(seconds) - self.timeline.now), OUTAGE)
                switch(up)

    def _switch_node(self, node: int, up: bool) -> None:
        self.hosts[node].up = up
        self.hosts[node].outages += not up

    def _switch_link(self, link: Link, up: bool) -> None:
        link.up = up
