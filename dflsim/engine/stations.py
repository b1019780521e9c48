"""A node that does not simply put every message on every out-link."""

from collections.abc import Sequence
from operator import attrgetter

from dflsim.components import plugin_of
from dflsim.core.messages import Message, Payload
from dflsim.engine.links import Host, Link
from dflsim.engine.timeline import DELIVERY, Timeline
from dflsim.methods.protocol import Agent
from dflsim.methods.sending import OutLink, Sender, SendPolicy
from dflsim.network.graph import Graph


class Station:
    """Stands in for an agent and for its out-links, so that a run with no policy pays nothing for one."""

    def __init__(
        self, agent: Agent, host: Host, links: Sequence[Link], graph: Graph, policy: SendPolicy
    ) -> None:
        self.node, self._agent, self._links, self._sender = agent.node, agent, links, Sender(agent.node)
        self._choose = policy.checked_choice if plugin_of(policy) else policy.choose
        self.out_links: list[OutLink] = []
        for link in host.out_links:
            target = graph.targets.item(link.index)
            hop = (target - self.node.index) % len(graph.names)
            self.out_links.append(OutLink(self.node, link.index, target, hop, host.clock(0)))
        self.out_links.sort(key=attrgetter("hop"))

    def publish(self) -> Payload:
        node = self.node
        if self.out_links:
            node.receivers = receivers = []
            for link in self._choose(self.out_links, self._sender):
                link.served = node.clock
                receivers.append(link.index)
        return self._agent.publish()

    def send(self, payload: Payload, now: int) -> None:
        for index in self.node.receivers or ():
            self._links[index].send(payload, now)

    def aggregate(self) -> None:
        self._agent.aggregate()


class Acknowledger:
    """Stands before a link's receiver, and tells the sender what has arrived, one latency later."""

    def __init__(self, timeline: Timeline, link: Link, known: OutLink) -> None:
        self._timeline, self._latency, self._receiver, self._known = (
            timeline,
            link.latency,
            link.receiver,
            known,
        )
        self.missed = link.receiver.missed
        known.acknowledged = known.served

    def receive(self, message: Message) -> None:
        stamp, framing, bits = message.payload.stamp, message.payload.framing, message.bits
        if self._latency:
            arrival = self._timeline.after(self._latency, DELIVERY)
            arrival.callbacks.append(lambda _: self._known.acknowledge(stamp, framing, bits))
        else:
            self._known.acknowledge(stamp, framing, bits)
        self._receiver.receive(message)
