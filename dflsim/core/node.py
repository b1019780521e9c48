"""A node, as a method sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dflsim.core.framing import Framing
from dflsim.core.messages import SECOND, Message, Payload
from dflsim.core.noise import NoiseKey
from dflsim.core.operations import Program, Version
from dflsim.core.streams import stream

Observer = Callable[[int, Sequence[Message], Any], None]
"""Is told the receiver, the messages and the weights of each aggregation."""


@dataclass(eq=False)
class Node:
    """The engine keeps `step`, `clock`, `lr` and `progress` up to date. There is no true time here."""

    program: Program
    seed: int
    index: int
    samples: int
    """Training rows. A node with none relays and does not train."""
    in_degree: int
    out_degree: int
    """Where links come and go, both count the neighbours that are in reach."""
    step: int = 0
    clock: int = 0
    """The node's own clock, in nanoseconds."""
    lr: float = 0.0
    progress: float = 0.0
    """Share of the run that has passed, for schedules."""
    memory: dict[str, Any] = field(default_factory=dict)
    """For a rule's own use; it lasts across steps."""
    local_steps: int = 1
    """Minibatches in each of its local trainings."""
    flips_labels: bool = False
    lie: Callable[[Node, Version], Version] | None = None
    observer: Observer | None = None
    receivers: Sequence[int] | None = None
    """The links that get this step's message, which are chosen before `publish`. None is every out-link."""

    @property
    def fan_out(self) -> int:
        """How many links get this step's message."""
        return self.out_degree if self.receivers is None else len(self.receivers)

    @property
    def silent(self) -> bool:
        """Whether the node has out-links, and this step's message goes on none."""
        return self.receivers is not None and not self.receivers

    @property
    def time(self) -> float:
        """The node's own clock, in seconds."""
        return self.clock / SECOND

    @cached_property
    def rng(self) -> np.random.Generator:
        """For a rule's random choices."""
        return stream(self.seed, "aggregator", self.index)

    def noise(self, purpose: str) -> NoiseKey:
        """This step's random numbers, as an argument of a function."""
        return NoiseKey(self.seed, purpose, self.index, self.step)

    def train(self, start: Version) -> Version:
        """The model after this step's local training."""
        if not self.samples:
            return start
        return self.program.train(self.index, self.step - 1, self.lr, start, self.flips_labels, None)[0]

    def train_corrected(self, start: Version, correction: Version) -> tuple[Version, Version]:
        """The same with `correction` added to every gradient, and the mean of those corrected gradients."""
        end, mean = self.program.train(
            self.index, self.step - 1, self.lr, start, self.flips_labels, correction
        )
        assert mean is not None
        return end, mean

    def claim(self, model: Version) -> Version:
        """What the node says that its model is."""
        return model if self.lie is None else self.lie(self, model)

    def payload(self, model: Version, framing: Framing | None = None, extra: Any = None) -> Payload:
        framing = framing or self.program.layout.dense
        return Payload(
            model, framing, self.index, self.step, self.samples, self.out_degree, self.clock, extra
        )

    def explain(self, messages: Sequence[Message], weights: Any = None) -> None:
        """Tells the trace which messages this aggregation uses, and with what weights if there are any."""
        if self.observer is not None:
            self.observer(self.index, messages, weights)
