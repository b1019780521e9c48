"""Simulated time, the order of events at one instant, and the log that observers read."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import simpy

from dflsim.core.messages import Payload

# At equal times a lower rank goes first. SimPy's own events have ranks 0 and 1.
OUTAGE = 2
DELIVERY = 3
STEP = 4
"""Plus the node's index."""
ACCESS = (1 << 32) - 1
"""A slot begins, so it can carry the message of a step at that instant."""
AGGREGATION = 1 << 32
"""Plus the node's index, where ties aggregate together."""
EVALUATION = 1 << 33

Transfer = tuple[int, int, int, int, Payload]
"""A transmission that has ended: link, time sent, time of arrival, mask (0 if lost) and payload."""

Process = Generator[simpy.Event, Any]


class Timeline(simpy.Environment):
    """Time is integer nanoseconds."""

    now: Any

    def after(self, delay: int, rank: Any) -> simpy.Event:
        # As simpy.Timeout does, which cannot be given a rank.
        event = simpy.Event(self)
        event._ok, event._value = True, None
        self.schedule(event, rank, delay)
        return event


@dataclass(slots=True)
class Log:
    """What happened in one window, as plain rows that observers turn into arrays."""

    steps: list[tuple[int, int]] = field(default_factory=list)
    """Time and node."""
    transfers: list[Transfer] = field(default_factory=list)
    aggregations: list[tuple[int, int, int]] = field(default_factory=list)
    """In gossip: the time, the node, and the id of its new model."""

    def deliveries(self) -> list[Transfer]:
        """The transfers of models of which anything arrived."""
        return [each for each in self.transfers if each[3] and not each[4].auxiliary]

    def clear(self) -> None:
        self.steps.clear()
        self.transfers.clear()
        self.aggregations.clear()
