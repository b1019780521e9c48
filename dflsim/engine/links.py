"""Hosts, and the links that carry their messages."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dflsim.core.framing import Framing, spread, unpack
from dflsim.core.messages import SECOND, Message, Payload, nanoseconds
from dflsim.core.streams import stream
from dflsim.engine.timeline import DELIVERY, Log, Timeline
from dflsim.network.losses import Losses
from dflsim.network.network import Network


class Receiver(Protocol):
    def receive(self, message: Message) -> None: ...
    def missed(self, link: int, payload: Payload) -> None: ...


@dataclass(slots=True, eq=False)
class Host:
    """A node, as the network sees it."""

    offset: int
    drift: float
    up: bool = True
    outages: int = 0
    out_links: list["Link"] = field(default_factory=list)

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
        self._timeline, self._log, self._losses, self._capacity = timeline, log, losses, capacity
        self.index, self.source, self.target, self.receiver = index, source, target, receiver
        self.latency, self.bandwidth = (
            nanoseconds(network.latency.item(index)),
            network.bandwidth.item(index),
        )
        self._tries = network.link_settings.tries
        self._jitter: Callable[[], int] | None = None
        if most := network.jitter.item(index):
            ends = network.graph.sources.item(index), network.graph.targets.item(index)
            rng = stream(network.seed, "jitter", *ends)
            self._jitter = lambda: nanoseconds(most * rng.random())
        self._instant = not (self.latency or self._jitter) and self.bandwidth == math.inf
        self.up, self._busy = True, False
        self.messages = self.bytes_sent = self.dropped = 0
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
                self._drop(self._waiting.pop()[0])
            self._waiting.append((payload, now))
        else:
            self._drop(payload)

    def _drop(self, payload: Payload) -> None:
        self.dropped += 1
        self.receiver.missed(self.index, payload)

    def _transmit(self, framing: Framing, now: int) -> tuple[int, int]:
        """The mask of the chunks that get through, and the nanoseconds that all tries take."""
        self.messages += 1
        self.bytes_sent += framing.size
        losses = self._losses
        bits = losses.take(
            framing.chunks, self._times(framing, framing.complete, now) if losses.needs_times else 0.0
        )
        duration = 0 if self._instant else self._airtime(framing.size)
        tries = 1
        while tries < self._tries and (missing := framing.complete ^ bits):
            tries += 1
            size = framing.size_of(missing)
            self.bytes_sent += size
            duration += 2 * self.latency
            times = self._times(framing, missing, now + duration) if losses.needs_times else 0.0
            bits |= spread(losses.take(missing.bit_count(), times), missing)
            duration += self._airtime(size)
        return bits, duration

    def _times(self, framing: Framing, chunks: int, now: int) -> Any:
        """When each of these chunks goes on the air, in seconds."""
        if self.bandwidth == math.inf:
            return now / SECOND
        sizes = framing.sizes[unpack([chunks], framing.chunks)[0]]
        return (now + np.rint((np.cumsum(sizes) - sizes) * (8 * SECOND / self.bandwidth))) / SECOND

    def _airtime(self, size: int) -> int:
        return round(size * 8 * SECOND / self.bandwidth)

    def _start(self, payload: Payload, sent: int) -> None:
        now = self._timeline.now
        bits, duration = self._transmit(payload.framing, now)
        sequence, connected = self.messages, self.up
        self._under_way[sequence] = payload

        def arrive(_: Any) -> None:
            del self._under_way[sequence]
            self._arrive(
                payload, sequence, bits if connected else 0, sent, now + duration, self._timeline.now
            )

        # The link is free first, so that whoever waits for the delivery finds it so.
        if self._busy:
            self._timeline.after(duration, DELIVERY).callbacks.append(self._start_next)
        delay = duration + self.latency + (self._jitter() if self._jitter else 0)
        self._timeline.after(delay, DELIVERY).callbacks.append(arrive)

    def _start_next(self, _: Any) -> None:
        while self._waiting and not self.source.up:
            self._drop(self._waiting.popleft()[0])
        self._busy = bool(self._waiting)
        if self._waiting:
            self._start(*self._waiting.popleft())

    def _arrive(self, payload: Payload, sequence: int, bits: int, sent: int, left: int, now: int) -> None:
        if not (self.up and self.source.up and self.target.up):
            bits = 0
        self._log.transfers.append((self.index, sent, now, bits, payload))
        if bits:
            held = self.source.clock(left) - payload.stamp if left > sent else 0
            self.receiver.receive(Message(payload, self.index, sequence, bits, self.target.clock(now) - held))
        else:
            self.receiver.missed(self.index, payload)
