"""Push-Sum (Assran et al., 2019) and its variants.

A node's numerator x and weight y are kept as the model x / y and log y. Adding numerators is then a convex
mix, and nothing underflows however far y drains. y is kept per chunk, so that a lost chunk takes its
weight with it.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from dflsim.core.framing import unpack
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Occasion, Part, Program, Version
from dflsim.methods.compression import Compressor
from dflsim.methods.inbox import Queue
from dflsim.methods.protocol import Agent, Aggregator, Audience, Probe, Setup

Logs = NDArray[np.float64]
NOTHING = -1e300
"""The log of no weight. Being finite, it subtracts from itself without a NaN."""

MOST_OWED_SHARES = 6


@dataclass(slots=True, eq=False)
class Share(Part):
    """A model with its weight, in the chunks of `bits`."""

    log_y: Any = None


def _logs(shares: Sequence[Share]) -> Logs:
    arrived = unpack([share.bits for share in shares], len(shares[0].log_y))
    return np.where(arrived, np.array([share.log_y for share in shares]), NOTHING)


def add_shares(
    program: Program, shares: Sequence[Share], occasion: Occasion | None = None
) -> tuple[Version, Logs, NDArray[np.float64]]:
    """The model and log y of the sum, and each share's weight in it, per chunk."""
    logs = _logs(shares)
    largest = logs.max(0)
    weights = np.exp(logs - largest)
    total = weights.sum(0)
    weights /= total
    return program.mix(shares, weights, occasion=occasion), largest + np.log(total), weights


class PushSum(Aggregator, kind="push_sum"):
    """Adds the local update to x, splits it among the node and its receivers, and adds each share once."""

    needs_every_message = True
    scales_updates: ClassVar[bool] = False

    def agents(self, setup: Setup) -> Sequence[Agent]:
        return [PushSumAgent(node, setup.initial[node.index], self.scales_updates) for node in setup.nodes]

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None if compressor.kind == "none" else "its shares of numerator and weight must add up whole"

    def objection_to_audience(self, audience: Audience) -> str | None:
        return None

    def measure(self, probe: Probe) -> dict[str, float]:
        """The total weight, which starts at the number of nodes, as a mean over chunks."""
        logs = [log_y for agent in probe.agents if isinstance(agent, PushSumAgent) for log_y in agent.held()]
        if self.needs_every_message:
            logs += [payload.extra for payload in probe.in_flight()]
        log_total = float(special.logsumexp(np.array(logs))) - math.log(len(logs[0]))
        return {"push_sum_weight": math.exp(log_total), "push_sum_log10_weight": log_total / math.log(10)}


class ScaledPushSum(PushSum, kind="push_sum_scaled"):
    """Multiplies the local update by y first: stable however small y gets, but biased by y."""

    scales_updates = True


class RobustPushSum(ScaledPushSum, kind="robust_push_sum"):
    """Sends running sums, so that what one message loses the next makes up (Spiridonoff et al., 2020)."""

    needs_every_message = False
    models_per_link = 1

    def agents(self, setup: Setup) -> Sequence[Agent]:
        agents = [RobustAgent(node, setup.initial[node.index]) for node in setup.nodes]
        ends = zip(setup.graph.sources.tolist(), setup.graph.targets.tolist(), strict=True)
        for link, (source, target) in enumerate(ends):
            agents[target].debts[link] = debt = Debt(setup.program, link)
            agents[source].credits[link] = debt
        return agents

    def objection_to_audience(self, audience: Audience) -> str | None:
        if audience.varies and audience.shared:
            return "each receiver has its own running sum, and one transmission cannot carry them all"
        return None


class PushSumAgent(Agent):
    def __init__(self, node: Node, model: Version, scales_updates: bool) -> None:
        super().__init__(node, model, Queue())
        self._scales_updates, self._updated = scales_updates, model
        self._log_y: Logs = np.zeros(self.program.layout.dense.chunks)

    def publish(self) -> Payload:
        node, self._updated = self.node, self.node.train(self.model)
        # With no update, a large gain would only magnify rounding.
        if node.samples and node.lr and not self._scales_updates:
            # Past float32's range the gain is infinite anyway, and the run has diverged.
            self._updated = self.program.stretch(self.model, self._updated, np.exp(-self._log_y.clip(-100)))
        self._log_y = self._log_y - math.log(node.fan_out + 1)
        return node.payload(node.claim(self._updated), extra=self._log_y)

    def forget(self, link: int) -> None:
        """Shares that have arrived belong to this node, whatever becomes of their sender."""

    def _shares(self, message: Message) -> list[Share]:
        return [Share(message.model, message.bits, None, message.link, message.payload.extra)]

    def aggregate(self) -> None:
        self.model = self._updated
        if messages := self.inbox.read(self.node.clock):
            own, arrived = (
                Share(self.model, self.program.complete, log_y=self._log_y),
                list(map(self._shares, messages)),
            )
            self.model, self._log_y, weights = add_shares(self.program, [own, *chain(*arrived)])
            if self.node.observer is not None:
                self.node.explain(messages, np.add.reduceat(weights, np.cumsum([1, *map(len, arrived[:-1])])))

    def held(self) -> Iterator[Logs]:
        yield self._log_y
        for message in self.inbox.held.values():
            yield from _logs(self._shares(message))


class Debt:
    """The shares put on one link that its receiver has not yet got.

    Their sum is the sender's running sum less the last value seen of it. Keeping that difference, and not
    the two ever-growing sums, loses no precision. The shares are the sender's own earlier models, which all
    its links have in common, and are added up only when there are many.
    """

    def __init__(self, program: Program, link: int) -> None:
        self._program, self._link = program, link
        self.unsettled: deque[Payload] = deque()
        self.owed: list[Share] = []
        """The settled shares, each in the chunks that have not arrived since."""
        self.most_owed = MOST_OWED_SHARES
        self._missed: set[int] = set()

    def settle(self, step: int) -> bool:
        """Counts what was sent until this step as owed. False if a later message has already done so."""
        if not self.unsettled or self.unsettled[0].step > step:
            return False
        complete = self._program.complete
        while self.unsettled and self.unsettled[0].step <= step:
            payload = self.unsettled.popleft()
            self._missed.discard(payload.step)
            self.owed.append(Share(payload.model, complete, log_y=payload.extra))
        if len(self.owed) > self.most_owed:
            model, log_y, _ = add_shares(self._program, self.owed, ("link", self._link, "step", step))
            self.owed = [Share(model, complete, log_y=log_y)]
        return True

    def pay(self, bits: int) -> list[Share]:
        """Takes out what is owed in these chunks."""
        paid = [
            Share(each.model, hit, None, self._link, each.log_y)
            for each in self.owed
            if (hit := each.bits & bits)
        ]
        for share in self.owed:
            share.bits &= ~bits
        self.owed = [share for share in self.owed if share.bits]
        return paid

    def miss(self, step: int) -> None:
        if self.unsettled and self.unsettled[0].step <= step:
            self._missed.add(step)
        while self.unsettled and self.unsettled[0].step in self._missed:
            self.settle(self.unsettled[0].step)


class RobustAgent(PushSumAgent):
    def __init__(self, node: Node, model: Version) -> None:
        super().__init__(node, model, scales_updates=True)
        self.debts: dict[int, Debt] = {}
        self.credits: dict[int, Debt] = {}

    def publish(self) -> Payload:
        payload, receivers = super().publish(), self.node.receivers
        for debt in self.credits.values() if receivers is None else map(self.credits.__getitem__, receivers):
            debt.unsettled.append(payload)
        return payload

    def missed(self, link: int, payload: Payload) -> None:
        self.debts[link].miss(payload.step)

    def receive(self, message: Message) -> None:
        debt, sent = self.debts[message.link], message.payload
        if debt.settle(sent.step):
            paid = debt.pay(message.bits)
            # The message now stands for all that it makes up for.
            message.model = paid[-1].model
            message.payload = Payload(
                message.model,
                sent.framing,
                sent.sender,
                sent.step,
                sent.samples,
                sent.degree,
                sent.stamp,
                paid,
            )
            self.inbox.offer(message)

    def _shares(self, message: Message) -> list[Share]:
        return message.payload.extra

    def held(self) -> Iterator[Logs]:
        yield from super().held()
        for debt in self.debts.values():
            yield from _logs(debt.owed) if debt.owed else ()
            yield from (payload.extra for payload in debt.unsettled)
