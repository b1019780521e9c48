"""Rounds with a server. Link i is client i's uplink; the downlink is perfect and takes no time."""

import simpy

from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Version
from dflsim.core.streams import stream
from dflsim.engine.simulation import Plan, Simulation
from dflsim.engine.timeline import AGGREGATION, EVALUATION, STEP, Process
from dflsim.methods.inbox import Queue
from dflsim.methods.protocol import Coordinator, Setup
from dflsim.network.network import Network


class Rounds(Simulation):
    def __init__(
        self, network: Network, setup: Setup, plan: Plan, coordinator: Coordinator, sample: int
    ) -> None:
        super().__init__(network, setup, plan, [self] * len(network.graph.names))
        self._coordinator, self.link_weights, self._sample = coordinator, coordinator.link_weights, sample
        self._step_times = [network.step_times(node) for node in range(network.node_count)]
        self._inbox = Queue()
        self._uploads: dict[Payload, simpy.Event] = {}
        self._participants = 0
        self.timeline.process(self._rounds())

    def models(self) -> list[Version]:
        return [self._coordinator.evaluated()] * self.network.node_count

    def rates(self) -> dict[int, float]:
        return self._inbox.rates

    def receive(self, message: Message) -> None:
        self._inbox.offer(message)
        self._uploads.pop(message.payload).succeed()

    def missed(self, link: int, payload: Payload) -> None:
        self._uploads.pop(payload).succeed()

    def _rounds(self) -> Process:
        timeline, plan = self.timeline, self.plan
        for number in range(plan.horizon + 1):
            if number:
                yield from self._round(number)
            yield timeline.after(0, EVALUATION)
            if number % plan.evaluate_every == 0 or number == plan.horizon:
                self._pause_to_evaluate(number)
                yield timeline.after(0, EVALUATION)

    def _round(self, number: int) -> Process:
        timeline, self._participants = self.timeline, 0
        order = (
            stream(self.network.seed, "participants", number).permutation(self.network.node_count).tolist()
        )
        chosen = sorted([client for client in order if self.hosts[client].up][: self._sample])
        turns = [timeline.process(self._turn(self.nodes[client], number)) for client in chosen]
        # With every client down, the server waits as long as one of them would have taken.
        yield timeline.all_of(turns) if turns else timeline.after(next(self._step_times[order[0]]), STEP)
        yield timeline.after(0, AGGREGATION)
        messages = sorted(
            self._inbox.read(timeline.now), key=lambda message: (message.link, message.sequence)
        )
        self.position, self._coordinator.program.occasion = number, ("round", number)
        weights = self._coordinator.aggregate(messages, self._participants, self.plan.learning_rate(number))
        if (observer := self.nodes[0].observer) is not None:
            observer(self.network.node_count, messages, weights)

    def _turn(self, client: Node, number: int) -> Process:
        timeline, host = self.timeline, self.hosts[client.index]
        outages = host.outages
        step_time = next(self._step_times[client.index])
        yield timeline.after(step_time, STEP + client.index)
        if host.outages != outages or not client.samples:
            return
        self._begin_step(client, timeline.now, number)
        self._participants += 1
        host.computing += step_time
        for payload in self._coordinator.upload(client):
            self._uploads[payload] = settled = timeline.event()
            host.out_links[0].send(payload, timeline.now)
            yield settled
