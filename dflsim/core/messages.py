"""What a node sends, and what its neighbour gets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Framing, unpack
from dflsim.core.operations import Part, Version

SECOND = 1_000_000_000
"""Time is integer nanoseconds."""


def nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)


@dataclass(slots=True, eq=False)
class Payload:
    """One step's message, shared by all of the sender's links."""

    model: Version
    framing: Framing
    sender: int
    step: int
    samples: int
    degree: int
    stamp: int
    """The sender's clock."""
    extra: Any = None
    """Whatever else the method puts in the header."""
    auxiliary: bool = False
    """Sent beside the model, such as a control variate; it does not count towards Age of Information."""


class Message(Part):
    """A payload of which at least one chunk arrived."""

    __slots__ = ("age", "born", "completeness", "payload", "rate", "sequence")

    age: float
    """Seconds, as the receiver estimates them."""
    rate: float
    """q_hat: the receiver's estimate of the completeness of this link's messages."""

    def __init__(self, payload: Payload, link: int, sequence: int, bits: int, born: int) -> None:
        self.payload, self.model, self.fill = payload, payload.model, None
        self.link, self.sequence, self.bits = link, sequence, bits
        self.born = born
        """The receiver's clock at arrival, less the time that the message spent with its sender."""
        self.completeness = bits.bit_count() / payload.framing.chunks
        """The share of its chunks that arrived."""

    @property
    def mask(self) -> NDArray[np.bool_]:
        """For each chunk, whether it arrived."""
        return unpack([self.bits], self.payload.framing.chunks)[0]

    @property
    def sender(self) -> int:
        return self.payload.sender

    @property
    def step(self) -> int:
        """The sender's number of steps, this one included."""
        return self.payload.step

    @property
    def samples(self) -> int:
        """The sender's number of training rows."""
        return self.payload.samples

    @property
    def header(self) -> Any:
        """The few numbers that the sender's method has added."""
        return self.payload.extra

    @property
    def degree(self) -> int:
        """The sender's out-degree."""
        return self.payload.degree
