"""The medium family: whether links are private, or a node's one radio serves them all."""

import math
from typing import ClassVar

from pydantic import Field

from dflsim.components import Component


class Medium(Component, family="medium"):
    """What transmissions share."""

    default_kind = "links"
    shared: ClassVar[bool] = True
    """Whether one transmission reaches all chosen out-neighbours."""

    def least_rate(self, nodes: int) -> float:
        """Roughly the bits per second that it leaves to a node when all have data."""
        return math.inf


class Links(Medium, kind="links"):
    """Each link has a transmitter and a queue of its own, and none disturbs another."""

    shared = False


class Broadcast(Medium, kind="broadcast"):
    """Each node has one radio, which reaches all chosen neighbours at once. Radios do not interfere."""

    bandwidth: float | None = Field(None, ge=1e-3, le=1e30)
    """Bits per second; null is unlimited. A chosen link with a lower bandwidth slows the transmission."""

    def least_rate(self, nodes: int) -> float:
        return self.bandwidth or math.inf


class Slotted(Medium):
    """One radio channel for all nodes. A slot is the airtime of a message's longest chunk."""

    bandwidth: float = Field(1e6, ge=1, le=1e11)
    """Bits per second of the channel."""

    def least_rate(self, nodes: int) -> float:
        return self.bandwidth / nodes


class Tdma(Slotted, kind="tdma"):
    """Of n nodes, each owns every n-th slot, whether or not it has data. Nothing collides."""


class Aloha(Slotted, kind="aloha"):
    """A node that has data sends in each slot with some probability, whatever the others do."""

    probability: float = Field(0.1, ge=1e-6, le=1)
    """Of sending in a slot. On a complete graph of n nodes, 1 / n delivers the most."""

    def least_rate(self, nodes: int) -> float:
        return self.bandwidth * self.probability


class Csma(Slotted, kind="csma"):
    """A node waits until it hears nobody, and then sends its whole message. Hidden terminals collide."""
