"""The messages that a node holds, their ages, and its estimate of each link's rate."""

import math
from functools import cached_property

from dflsim.core.messages import SECOND, Message

DEFAULT_BETA = 0.05


class Inbox:
    """Keeps the newest usable message of each link, and reuses it until it is replaced."""

    def __init__(
        self,
        max_age: float | None = None,
        beta: float = DEFAULT_BETA,
        c_min: float = 0.0,
        stamps: bool = False,
    ) -> None:
        self._max_age = math.inf if max_age is None else max_age
        self._beta, self._c_min, self._stamps = beta, c_min, stamps
        self._newest: dict[int, int] = {}
        self.held: dict[object, Message] = {}
        self.rates: dict[int, float] = {}
        """q_hat, by link."""

    def offer(self, message: Message) -> bool:
        """Whether the message was kept."""
        link, completeness = message.link, message.completeness
        # Reuse already makes up for a message that is not kept. Counting it in q_hat as well would
        # let the worst link win.
        if completeness < self._c_min or message.sequence < self._newest.get(link, 0):
            return False
        self._newest[link] = message.sequence
        rate = self.rates.get(link, completeness)
        self.rates[link] = rate + self._beta * (completeness - rate)
        self.held[link] = message
        return True

    def forget(self, link: int) -> None:
        self.held = {key: message for key, message in self.held.items() if message.link != link}

    def read(self, clock: int) -> list[Message]:
        """The messages to aggregate now, with `age` and `rate` filled in."""
        rates, stamps = self.rates, self._stamps
        for message in self.held.values():
            message.age = (clock - (message.payload.stamp if stamps else message.born)) / SECOND
            message.rate = rates[message.link]
        if self._max_age < math.inf:
            self.held = {key: message for key, message in self.held.items() if message.age <= self._max_age}
        return list(self.held.values())


class RecountingInbox(Inbox):
    """Updates q_hat whenever a message is read, so a reused one counts again and a replaced one never."""

    @cached_property
    def _counted(self) -> set[int]:
        """The links whose q_hat has had its first value, which is that of the first message read."""
        return set()

    def offer(self, message: Message) -> bool:
        rate = self.rates.get(message.link)
        kept = super().offer(message)
        if rate is not None:
            self.rates[message.link] = rate
        return kept

    def read(self, clock: int) -> list[Message]:
        messages = super().read(clock)
        for message in messages:
            rate = message.rate if message.link in self._counted else message.completeness
            message.rate = self.rates[message.link] = rate + self._beta * (message.completeness - rate)
            self._counted.add(message.link)
        return messages


class Queue(Inbox):
    """Keeps every usable message, and uses each once."""

    def offer(self, message: Message) -> bool:
        # Every transmitted message counts in q_hat: the lost ones show as gaps in the sequence.
        link, sequence, keep = message.link, message.sequence, 1 - self._beta
        if link not in self.rates:
            self.rates[link], self._newest[link] = message.completeness, sequence
        else:
            newest = max(sequence, self._newest[link])
            self.rates[link] = min(
                1.0,
                self.rates[link] * keep ** (newest - self._newest[link])
                + self._beta * message.completeness * keep ** (newest - sequence),
            )
            self._newest[link] = newest
        if message.completeness < self._c_min:
            return False
        self.held[link, sequence] = message
        return True

    def read(self, clock: int) -> list[Message]:
        messages, self.held = super().read(clock), {}
        return messages
