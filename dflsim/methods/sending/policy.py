"""What a sending policy is, and what it may know."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dflsim.components import Component
from dflsim.core.framing import Framing
from dflsim.core.messages import SECOND
from dflsim.core.node import Node
from dflsim.core.streams import stream
from dflsim.errors import InputError


class Sender:
    """A node, as its policy sees it. Its stream and its memory are apart from the aggregator's."""

    def __init__(self, node: Node) -> None:
        self._node, self.index = node, node.index
        self.memory: dict[str, Any] = {}
        """For the policy's own use; it lasts across steps."""

    @property
    def step(self) -> int:
        """The node's number of steps, this one included."""
        return self._node.step

    @property
    def time(self) -> float:
        """The node's own clock, in seconds."""
        return self._node.time

    @cached_property
    def rng(self) -> np.random.Generator:
        return stream(self._node.seed, "send", self.index)


class OutLink:
    """A link, as its sender knows it. Times are read from the sender's clock."""

    __slots__ = ("_copies", "_node", "_start", "acknowledged", "hop", "index", "served", "target")

    def __init__(self, node: Node, index: int, target: int, hop: int, start: int) -> None:
        self._node, self.index, self.target = node, index, target
        self.hop = hop
        """How many places the target is ahead of the sender, going round the nodes' order."""
        self.served = self._start = start
        """When the link was last chosen, in nanoseconds. The initial model counts as sent at the start."""
        self.acknowledged: float | None = None
        """The mean stamp of the chunks that the receiver is known to have. None without acknowledgements."""
        self._copies: Sequence[tuple[int, int]] = ()
        """From the newest: a stamp, and the mask of the chunks whose newest copy has it."""

    @property
    def idle(self) -> float:
        """Seconds since the link was last chosen."""
        return (self._node.clock - self.served) / SECOND

    @property
    def age(self) -> float:
        """Seconds of age of the receiver's copy, as a mean over chunks. Without acknowledgements, `idle`."""
        stamp = self.served if self.acknowledged is None else self.acknowledged
        return (self._node.clock - stamp) / SECOND

    def acknowledge(self, sent: int, framing: Framing, arrived: int) -> None:
        copies, older = [], framing.complete
        for stamp, bits in sorted([*self._copies, (sent, arrived)], reverse=True):
            if bits & older:
                copies.append((stamp, bits & older))
                older &= ~bits
        total = sum([stamp * bits.bit_count() for stamp, bits in copies]) + self._start * older.bit_count()
        self._copies, self.acknowledged = copies, total / framing.chunks


class SendPolicy(Component, family="send"):
    """Which out-links get the message of a step."""

    default_kind = "all"
    picks_links: ClassVar[bool] = True
    """False promises that each step's message goes on all of the links or on none."""

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Iterable[OutLink]:
        """Any number of `links`, which are those in reach, at least one, in the order of their `hop`."""
        raise NotImplementedError

    def checked_choice(self, links: Sequence[OutLink], sender: Sender) -> list[OutLink]:
        """For a user's policy, which gets a list that it may change."""
        given = self.choose(list(links), sender)
        chosen = list(given) if isinstance(given, Iterable) else [given]
        if len(set(map(id, chosen)).intersection(map(id, links))) < len(chosen):
            raise InputError("send: choose() must return a list of the links that it was given, none twice")
        if not self.picks_links and 0 < len(chosen) < len(links):
            raise InputError("send: with picks_links = False, choose() must return all links or none")
        return chosen
