"""Hosts, and the links that carry their messages."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dflsim.core.framing import Framing, spread
from dflsim.core.messages import SECOND, Message, Payload, nanoseconds
from dflsim.core.streams import stream
from dflsim.engine.timeline import DELIVERY, Log, Timeline
from dflsim.network.coding import Code
from dflsim.network.losses import Losses
from dflsim.network.network import Network


class Receiver(Protocol):
    def receive(self, message: Message) -> None: ...
    def missed(self, link: int, payload: Payload) -> None: ...


@dataclass(slots=True, eq=False)
class Host:
    """A node, as the network sees it."""

    node: int
    offset: int
    drift: float
    up: bool = True
    outages: int = 0
    out_links: list[Link] = field(default_factory=list)
    transmitting: int = 0
    receiving: int = 0
    computing: int = 0
    """The nanoseconds spent on each so far."""

    def clock(self, now: int) -> int:
        return self.offset + now + round(self.drift * now) if self.drift else self.offset + now


class Link:
    """Transmits one message at a time. `capacity` messages may wait, or with None the newest only."""

    def __init__(
        self,
        timeline: Timeline,
        log: Log,
        network: Network,
        index: int,
        losses: Losses,
        source: Host,
        target: Host,
        receiver: Receiver,
        capacity: int | None,
    ) -> None:
        self._timeline, self._log, self.losses, self._capacity = timeline, log, losses, capacity
        self.index, self.source, self.target, self.receiver = index, source, target, receiver
        self.latency, self.bandwidth = (
            nanoseconds(network.latency.item(index)),
            network.bandwidth.item(index),
        )
        self._tries, self._code = network.link_settings.tries, network.code
        self._sends_once = self._tries == 1 and not network.link_settings.fec
        self.until = math.inf if network.graph.contacts is None else 0
        """When the current or the last contact ends."""
        self._jitter: Callable[[], int] | None = None
        if most := network.jitter.item(index):
            ends = network.graph.sources.item(index), network.graph.targets.item(index)
            rng = stream(network.seed, "jitter", *ends)
            self._jitter = lambda: nanoseconds(most * rng.random())
        self._instant = not (self.latency or self._jitter) and self.bandwidth == math.inf
        self.up, self._busy = True, False
        self.messages = self.bytes_sent = self.dropped = self.collisions = 0
        self._waiting: deque[tuple[Payload, int]] | None = None if self._instant else deque()
        self._under_way: dict[int, Payload] = {}

    def in_flight(self) -> list[Payload]:
        return [*self._under_way.values(), *(payload for payload, _ in self._waiting or ())]

    def send(self, payload: Payload, now: int) -> None:
        if self._waiting is None:
            # Deliveries come first at equal times, so this one needs no event.
            self._arrive(payload, self.messages + 1, self._transmit(payload.framing, now)[0], now, now, now)
        elif not self._busy:
            self._busy = self.bandwidth < math.inf
            self._start(payload, now)
        elif self._capacity is None or len(self._waiting) < self._capacity:
            if self._capacity is None and self._waiting:
                self.drop(self._waiting.pop()[0])
            self._waiting.append((payload, now))
        else:
            self.drop(payload)

    def drop(self, payload: Payload) -> None:
        self.dropped += 1
        self.receiver.missed(self.index, payload)

    def drop_waiting(self) -> None:
        while self._waiting:
            self.drop(self._waiting.popleft()[0])

    def _transmit(self, framing: Framing, now: int) -> tuple[int, int]:
        """The mask of the data chunks that get through, and the nanoseconds that all tries take."""
        self.messages += 1
        if self._sends_once and not self.losses.needs_times:
            duration = 0 if self._instant else self._airtime(framing.size)
            if now + duration <= self.until:
                self.bytes_sent += framing.size
                return self.losses.take(framing.chunks), duration
        code = self._code(framing)
        bits, end = self._try(code, code.complete, now)
        for _ in range(1, self._tries):
            if not (missing := code.missing(bits)):
                break
            more, end = self._try(code, missing, end + 2 * self.latency)
            bits |= more
        return code.restored(bits), end - now

    def _try(self, code: Code, chunks: int, start: int) -> tuple[int, int]:
        """Those of the chunks that arrive, and when the transmission ends, which is with the contact."""
        if start >= self.until:
            return 0, int(self.until)
        size, times = code.size(chunks), start / SECOND
        end = start + self._airtime(size)
        if end > self.until:
            end = int(self.until)
            count = int(self._ends(code.sizes(chunks).cumsum()).searchsorted(end - start, "right"))
            chunks = spread((1 << count) - 1, chunks)
            size = code.size(chunks)
        self.bytes_sent += size
        if self.losses.needs_times and self.bandwidth < math.inf:
            sizes = code.sizes(chunks)
            times = (start + self._ends(sizes.cumsum() - sizes)) / SECOND
        return spread(self.losses.take(chunks.bit_count(), times), chunks), end

    def _ends(self, sizes: Any) -> Any:
        """The nanoseconds after which so many bytes have been sent."""
        return np.rint(sizes * (8 * SECOND / self.bandwidth))

    def _airtime(self, size: int) -> int:
        return round(size * 8 * SECOND / self.bandwidth)

    def _start(self, payload: Payload, sent: int) -> None:
        before = self.bytes_sent
        bits, duration = self._transmit(payload.framing, self._timeline.now)
        # The link is free first, so that whoever waits for the delivery finds it so.
        if self._busy:
            self._timeline.after(duration, DELIVERY).callbacks.append(self._start_next)
            airtime = self._airtime(self.bytes_sent - before)
            self.source.transmitting += airtime
            if self.up and self.target.up:
                self.target.receiving += airtime
        self.deliver_after(duration, payload, bits if self.up else 0, sent)

    def _start_next(self, _: Any) -> None:
        if not self.source.up:
            self.drop_waiting()
        self._busy = bool(self._waiting)
        if self._waiting:
            self._start(*self._waiting.popleft())

    def deliver(self, payload: Payload, bits: int, sent: int, now: int) -> None:
        """`deliver_after` no time, for a caller that is itself an event of the rank of deliveries."""
        if self.latency or self._jitter:
            self.deliver_after(0, payload, bits, sent)
        else:
            self._arrive(payload, self.messages, bits, sent, now, now)

    def deliver_after(self, duration: int, payload: Payload, bits: int, sent: int) -> None:
        """Passes on the link's latest message, whose transmission ends after so many nanoseconds."""
        sequence, left = self.messages, self._timeline.now + duration
        self._under_way[sequence] = payload

        def arrive(_: Any) -> None:
            del self._under_way[sequence]
            self._arrive(payload, sequence, bits, sent, left, self._timeline.now)

        delay = duration + self.latency + (self._jitter() if self._jitter else 0)
        self._timeline.after(delay, DELIVERY).callbacks.append(arrive)

    def _arrive(self, payload: Payload, sequence: int, bits: int, sent: int, left: int, now: int) -> None:
        if not (self.up and self.source.up and self.target.up):
            bits = 0
        self._log.transfers.append((self.index, sent, now, bits, payload))
        if bits:
            held = self.source.clock(left) - payload.stamp if left > sent else 0
            self.receiver.receive(Message(payload, self.index, sequence, bits, self.target.clock(now) - held))
        else:
            self.receiver.missed(self.index, payload)
