"""A node that does not simply put every message on every out-link."""

from bisect import insort
from collections.abc import Sequence
from operator import attrgetter

from dflsim.components import plugin_of
from dflsim.core.messages import Message, Payload
from dflsim.engine.links import Host, Link
from dflsim.engine.radios import Radio
from dflsim.engine.timeline import DELIVERY, Timeline
from dflsim.methods.protocol import Agent
from dflsim.methods.sending import OutLink, Sender, SendPolicy

_HOP = attrgetter("hop")


class Station:
    """Stands in for an agent and for its out-links, so that a run with no policy pays nothing for one."""

    def __init__(
        self,
        agent: Agent,
        host: Host,
        links: Sequence[Link],
        radio: Radio | None,
        policy: SendPolicy,
        nodes: int,
    ) -> None:
        self.node, self._agent, self._links, self._sender = agent.node, agent, links, Sender(agent.node)
        self._radio = radio
        self._choose = policy.checked_choice if plugin_of(policy) else policy.choose
        self.out_links: dict[int, OutLink] = {}
        for link in host.out_links:
            target = link.target.node
            hop = (target - host.node) % nodes
            self.out_links[link.index] = OutLink(self.node, link.index, target, hop, host.clock(0))
        self._in_reach = sorted(self.out_links.values(), key=_HOP)

    def publish(self) -> Payload:
        node = self.node
        if self._in_reach:
            node.receivers = receivers = []
            for link in self._choose(self._in_reach, self._sender):
                link.served = node.clock
                receivers.append(link.index)
        return self._agent.publish()

    def send(self, payload: Payload, now: int) -> None:
        if self._radio is None:
            for index in self.node.receivers or ():
                self._links[index].send(payload, now)
        elif self.node.receivers:
            self._radio.send(payload, [self._links[index] for index in self.node.receivers], now)

    def aggregate(self) -> None:
        self._agent.aggregate()


class MovingStation(Station):
    """A node whose neighbours come and go. It also stands before the agent as its in-links' receiver.

    It forgets a neighbour that leaves, but first uses what has arrived from it since the last step.
    Otherwise a message that the end of a contact cuts short would never count.
    """

    def __init__(
        self,
        agent: Agent,
        host: Host,
        links: Sequence[Link],
        radio: Radio | None,
        policy: SendPolicy,
        nodes: int,
    ) -> None:
        super().__init__(agent, host, links, radio, policy, nodes)
        self._in_reach.clear()
        self.node.in_degree = self.node.out_degree = 0
        self._heard: set[int] = set()
        self._unread: set[int] = set()
        self.missed = agent.missed

    def switch_out_link(self, link: int, in_reach: bool) -> None:
        if in_reach:
            insort(self._in_reach, self.out_links[link], key=_HOP)
        else:
            self._in_reach.remove(self.out_links[link])
        self.node.out_degree = len(self._in_reach)

    def switch_in_link(self, link: int, in_reach: bool) -> None:
        if in_reach:
            self._heard.add(link)
        else:
            self._heard.remove(link)
            if link not in self._unread:
                self._agent.forget(link)
        self.node.in_degree = len(self._heard)

    def publish(self) -> Payload:
        self.node.receivers = ()
        return super().publish()

    def receive(self, message: Message) -> None:
        self._unread.add(message.link)
        self._agent.receive(message)

    def aggregate(self) -> None:
        self._agent.aggregate()
        for link in sorted(self._unread - self._heard):
            self._agent.forget(link)
        self._unread.clear()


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
