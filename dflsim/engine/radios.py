"""A node's one radio on a shared medium."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from dflsim.core.framing import spread
from dflsim.core.messages import SECOND, Payload
from dflsim.engine.air import Air, Burst
from dflsim.engine.links import Host, Link
from dflsim.engine.timeline import DELIVERY, Timeline
from dflsim.network.coding import Code
from dflsim.network.network import Network


class Radio:
    """Sends one message at a time to all its receivers. `capacity` may wait, or with None the newest only.

    A message leaves the queue when its first chunk goes on the air, so until then a newer can replace it.
    """

    def __init__(
        self, timeline: Timeline, air: Air, network: Network, host: Host, capacity: int | None
    ) -> None:
        self._timeline, self._air, self._network = timeline, air, network
        self._node, self._host, self._capacity = host.node, host, capacity
        self.bytes_sent = 0
        self._waiting: deque[tuple[Payload, int, Sequence[Link]]] = deque()
        self._busy = False
        """Whether it is transmitting, or waiting for its turn."""
        self._message: tuple[Payload, int] | None = None
        self._arrived: dict[Link, int] = {}
        """For each link that still waits for the message, the chunks that it has got."""
        self._doomed: set[Link] = set()
        """The links on which an outage loses the message."""
        self._code: Code
        self._tries = self._chunks = 0
        self._burst: Burst | None = None

    def in_flight(self) -> list[Payload]:
        waiting = [payload for payload, _, links in self._waiting for _ in links]
        return waiting + ([self._message[0]] * len(self._arrived) if self._message else [])

    def under_way(self) -> tuple[int, int, list[Link]]:
        """The bytes and the airtime so far of a transmission that has not ended, and its links."""
        if self._burst is None:
            return 0, 0, []
        return *self._burst.cost(self._burst.finished(self._timeline.now)), list(self._arrived)

    def send(self, payload: Payload, links: Sequence[Link], now: int) -> None:
        if self._capacity is None:
            self._drop_waiting()
        elif len(self._waiting) >= self._capacity + (self._message is None):
            for link in links:
                link.drop(payload)
            return
        self._waiting.append((payload, now, links))
        if not self._busy:
            self._go_on()

    def lose(self, link: Link) -> None:
        """The link gets the chunks that have been sent so far, and no more."""
        if self._message is None or link not in self._arrived:
            return
        if burst := self._burst:
            cost = self._hear(burst, burst.finished(self._timeline.now), [link])
            if len(self._arrived) == 1:
                self._release(*cost)
                self._timeline.after(0, DELIVERY).callbacks.append(self._go_on)
        (payload, sent), arrived = self._message, self._arrived.pop(link)
        link.deliver_after(0, payload, 0 if link in self._doomed else self._code.restored(arrived), sent)
        if not self._arrived:
            self._message = None

    def switch_off(self) -> None:
        self._drop_waiting()
        self._doomed = set(self._arrived)
        for link in list(self._arrived):
            self.lose(link)

    def _drop_waiting(self) -> None:
        while self._waiting:
            payload, _, links = self._waiting.popleft()
            for link in links:
                link.drop(payload)

    def _go_on(self, _: Any = None) -> None:
        self._busy = bool(self._waiting or self._message)
        if self._busy:
            self._air.ask(self._node, self._take_turn)

    def _take_turn(self) -> None:
        while self._waiting and self._message is None:
            self._take_message(*self._waiting.popleft())
        if self._message is None:
            self._busy = False
            return
        self._code = code = self._network.code(self._message[0].framing)
        self._chunks = 0 if self._tries else code.complete
        for arrived in self._arrived.values() if self._tries else ():
            self._chunks |= code.missing(arrived)
        self._tries += 1
        self._burst = burst = self._air.occupy(self._node, code.sizes(self._chunks), self._arrived)
        self._timeline.after(int(burst.ends[-1]), DELIVERY).callbacks.append(partial(self._finish, burst))

    def _take_message(self, payload: Payload, sent: int, links: Sequence[Link]) -> None:
        now, self._tries, self._doomed = self._timeline.now, 0, set()
        for link in links:
            if link.until <= now:
                link.drop(payload)
                continue
            link.messages += 1
            self._arrived[link] = 0
            if not link.up:
                self._doomed.add(link)
        if self._arrived:
            self._message = payload, sent

    def _finish(self, burst: Burst, _: Any) -> None:
        if burst is not self._burst or self._message is None:
            return
        self._release(*self._hear(burst, len(burst.sizes), list(self._arrived)))
        (payload, sent), code, now = self._message, self._code, self._timeline.now
        last_try = self._tries == self._network.link_settings.tries
        for link, arrived in list(self._arrived.items()):
            if last_try or not code.missing(arrived):
                del self._arrived[link]
                link.deliver(payload, 0 if link in self._doomed else code.restored(arrived), sent, now)
        if self._arrived:
            round_trip = 2 * max([link.latency for link in self._arrived])
            self._timeline.after(round_trip, DELIVERY).callbacks.append(self._go_on)
        else:
            self._message = None
            self._go_on()

    def _hear(self, burst: Burst, count: int, links: Sequence[Link]) -> tuple[int, int]:
        """Each link meets the burst's first so many chunks. Returns their bytes and airtime."""
        size, airtime = burst.cost(count)
        times = (burst.start + burst.begins[:count]) / SECOND if links[0].losses.needs_times else 0.0
        collided = self._air.collided(self._node, count, [link.target.node for link in links])
        arrived, chunks = self._arrived, self._chunks
        for link, hits in zip(links, collided, strict=True):
            arrived[link] |= spread(link.losses.take(count, times) & ~hits, chunks)
            link.bytes_sent += size
            link.collisions += hits.bit_count()
            if link.up and link.target.up:
                link.target.receiving += airtime
        return size, airtime

    def _release(self, size: int, airtime: int) -> None:
        self.bytes_sent += size
        self._host.transmitting += airtime
        self._burst = None
        self._air.release(self._node)
