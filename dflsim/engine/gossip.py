"""Asynchronous gossip: every node steps at its own pace."""

from collections.abc import Sequence

from dflsim.core.operations import Version
from dflsim.engine.links import Link
from dflsim.engine.simulation import Plan, Simulation
from dflsim.engine.stations import Acknowledger, Station
from dflsim.engine.timeline import AGGREGATION, EVALUATION, STEP, Process
from dflsim.methods.protocol import Agent, Setup
from dflsim.methods.sending import SendPolicy
from dflsim.network.network import Network


class Gossip(Simulation):
    def __init__(
        self,
        network: Network,
        setup: Setup,
        plan: Plan,
        agents: Sequence[Agent],
        together: bool,
        policy: SendPolicy,
    ) -> None:
        super().__init__(network, setup, plan, agents)
        self.agents, self.link_weights, self._together = agents, agents[0].link_weights, together
        self._step_times = [network.step_times(node) for node in range(len(agents))]
        self._stations = [] if policy.kind == "all" else self._make_stations(policy)
        for node in range(len(agents)):
            self.timeline.process(self._steps(node))
        self.timeline.process(self._evaluations())

    def _make_stations(self, policy: SendPolicy) -> list[Station]:
        stations = [
            Station(agent, host, self.links, self.network.graph, policy)
            for agent, host in zip(self.agents, self.hosts, strict=True)
        ]
        if self.network.link_settings.tries > 1 and policy.kind != "all":
            for known in (each for station in stations for each in station.out_links):
                link = self.links[known.index]
                link.receiver = Acknowledger(self.timeline, link, known)
        return stations

    def models(self) -> list[Version]:
        return [agent.model for agent in self.agents]

    def rates(self) -> dict[int, float]:
        return {link: rate for agent in self.agents for link, rate in agent.inbox.rates.items()}

    def _steps(self, index: int) -> Process:
        """A node's life until it next goes down, which loses the training under way."""
        timeline, host = self.timeline, self.hosts[index]
        station = self._stations[index] if self._stations else None
        agent, outlets = (station, [station]) if station else (self.agents[index], host.out_links)
        outages, now = host.outages, timeline.now
        for step_time in self._step_times[index]:
            yield timeline.after(step_time, STEP + index)
            if host.outages != outages:
                return
            now += step_time
            self._begin_step(agent.node, now, now)
            payload = agent.publish()
            for outlet in outlets:
                outlet.send(payload, now)
            # This frame lasts until the next step, and would keep the sent model alive.
            del payload
            if self._together:
                yield timeline.after(0, AGGREGATION + index)
                self._name_occasion(agent.node)
            agent.aggregate()

    def _evaluations(self) -> Process:
        plan = self.plan
        for first in range(0, plan.horizon + plan.evaluate_every, plan.evaluate_every):
            position = min(first, plan.horizon)
            yield self.timeline.after(position - self.timeline.now, EVALUATION)
            self._pause_to_evaluate(position)

    def _switch_node(self, node: int, up: bool) -> None:
        super()._switch_node(node, up)
        if up:
            self.timeline.process(self._steps(node))
        else:
            for link in self.hosts[node].out_links:
                self._forget(link)

    def _switch_link(self, link: Link, up: bool) -> None:
        super()._switch_link(link, up)
        if not up:
            self._forget(link)

    def _forget(self, link: Link) -> None:
        self.agents[self.network.graph.targets[link.index]].forget(link.index)
