"""Asynchronous gossip: every node steps at its own pace."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from dflsim.core.messages import SECOND
from dflsim.core.operations import Version
from dflsim.engine.air import air_of
from dflsim.engine.links import Link
from dflsim.engine.radios import Radio
from dflsim.engine.simulation import Plan, Simulation
from dflsim.engine.stations import Acknowledger, MovingStation, Station
from dflsim.engine.timeline import AGGREGATION, EVALUATION, OUTAGE, STEP, Process
from dflsim.methods.protocol import Agent, Setup
from dflsim.methods.sending import SendPolicy
from dflsim.network.contacts import Contacts
from dflsim.network.network import Network

CHANGES_AT_ONCE = 4096
"""As Python objects, all changes of a long trace would take several times the memory."""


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
        if network.medium.shared:
            self._air = air_of(self.timeline, network, setup.framing)
            self.radios = [Radio(self.timeline, self._air, network, host, plan.queue) for host in self.hosts]
        self._stations: Sequence[Station] = []
        if (contacts := network.graph.contacts) is not None:
            self._stations = stations = self._make_stations(MovingStation, policy)
            for link, target in zip(self.links, network.graph.targets.tolist(), strict=True):
                link.receiver = stations[target]
            self.timeline.process(self._contacts(contacts, stations))
        elif policy.kind != "all" or self.radios:
            self._stations = self._make_stations(Station, policy)
        if network.link_settings.tries > 1 and policy.kind != "all":
            for known in (each for station in self._stations for each in station.out_links.values()):
                link = self.links[known.index]
                link.receiver = Acknowledger(self.timeline, link, known)
        for node in range(len(agents)):
            self.timeline.process(self._steps(node))
        self.timeline.process(self._evaluations())

    def _make_stations[Kind: Station](self, kind: type[Kind], policy: SendPolicy) -> list[Kind]:
        return [
            kind(agent, host, self.links, radio, policy, len(self.hosts))
            for agent, host, radio in zip_longest(self.agents, self.hosts, self.radios)
        ]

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
            host.computing += step_time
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
            self.log.aggregations.append((now, index, self.agents[index].model.id))

    def _evaluations(self) -> Process:
        plan = self.plan
        for first in range(0, plan.horizon + plan.evaluate_every, plan.evaluate_every):
            position = min(first, plan.horizon)
            yield self.timeline.after(position - self.timeline.now, EVALUATION)
            self._pause_to_evaluate(position)

    def _contacts(self, contacts: Contacts, stations: Sequence[MovingStation]) -> Process:
        timeline = self.timeline
        for time, index, until in _changes(contacts, self.plan.horizon):
            if time > timeline.now:
                yield timeline.after(time - timeline.now, OUTAGE)
            link, in_reach = self.links[index], until > time
            link.until = until
            link.drop_waiting()
            source, target = link.source.node, link.target.node
            stations[source].switch_out_link(index, in_reach)
            stations[target].switch_in_link(index, in_reach)
            if self.radios:
                self.radios[source].lose(link)
                self._air.switch(source, target, in_reach)

    def _switch_node(self, node: int, up: bool) -> None:
        super()._switch_node(node, up)
        if up:
            self.timeline.process(self._steps(node))
        else:
            for link in self.hosts[node].out_links:
                self._forget(link)
            if self.radios:
                self.radios[node].switch_off()

    def _switch_link(self, link: Link, up: bool) -> None:
        super()._switch_link(link, up)
        if not up:
            self._forget(link)

    def _forget(self, link: Link) -> None:
        self.agents[link.target.node].forget(link.index)


def _changes(contacts: Contacts, horizon: int) -> Iterator[tuple[int, int, float]]:
    """The time, the link, and when the contact ends, for each start and each end of one within the run."""
    starts, ends = (
        np.rint(np.minimum(each * SECOND, 2 * horizon)).astype(np.int64)
        for each in (contacts.starts, contacts.ends)
    )
    begins, stops = starts < ends, (starts < ends) & (ends <= horizon)
    # Ends come first, for two spells that rounding makes touch.
    changes = np.column_stack(
        [np.r_[ends[stops], starts[begins]], *(np.r_[x[stops], x[begins]] for x in (contacts.links, ends))]
    )
    changes = changes[np.argsort(changes[:, 0], kind="stable")]
    for first in range(0, len(changes), CHANGES_AT_ONCE):
        for time, link, until in changes[first : first + CHANGES_AT_ONCE].tolist():
            yield time, link, until if until <= horizon else math.inf
