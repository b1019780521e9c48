"""Channels decide which chunks a link loses."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dflsim.components import Component, InputFile
from dflsim.config.quantities import LinkShare, Quantity, Within, draw
from dflsim.config.tables import Meanings
from dflsim.errors import InputError
from dflsim.network.files import replayed_links
from dflsim.network.graph import Graph

LOOKAHEAD_CHUNKS = 512
"""Drawing about this many chunks at once hides the cost of a draw when messages are small."""


def link_keys(graph: Graph) -> NDArray[np.int64]:
    """Links are keyed by their ends, so that adding one leaves the others' draws alone."""
    return graph.sources << 32 | graph.targets


@dataclass(slots=True)
class LinkState:
    """What a channel knows of one link."""

    source: int
    target: int
    loss: float
    """This link's mean loss."""
    rng: np.random.Generator = field(init=False)
    memory: dict[str, Any] = field(default_factory=dict)
    """Lasts from one call to the next."""
    time_was_read: bool = field(default=False, init=False)
    _time: float = field(default=0.0, init=False)

    @property
    def time(self) -> float:
        """When the chunks go on the air, in true seconds."""
        self.time_was_read = True
        return self._time


class Channel(Component, family="channel"):
    """A loss process, run separately on each link."""

    default_kind = "bernoulli"
    time_varying: ClassVar[bool | None] = None
    """Whether `arrivals` reads `link.time`. With None, that is found out as it runs."""

    loss: LinkShare = 0.0
    """Mean share of chunks lost. It acts independently of any loss in the graph's file."""
    chunk_bytes: int = Field(1400, ge=16, le=2**40)
    """Size of the unit that is lost or delivered whole."""

    def mean_loss(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        """Each link's `LinkState.loss`."""
        return draw(self.loss, seed, "channel.loss", link_keys(graph))

    def links(self, graph: Graph, seed: int) -> list[LinkState]:
        ends = graph.sources.tolist(), graph.targets.tolist()
        return list(map(LinkState, *ends, self.mean_loss(graph, seed).tolist()))

    def arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        """Whether each of the link's next chunks arrives."""
        raise NotImplementedError

    def checked_arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        arrived = np.asarray(self.arrivals(link, chunks))
        if arrived.shape != (chunks,) or arrived.dtype != bool:
            raise InputError(f"channel: arrivals() must return {chunks} booleans, one for each chunk")
        return arrived

    def arrivals_at(self, link: LinkState, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each chunk arrives, given when it goes on the air. Override it to answer in one call."""
        answers = []
        for link._time, chunks in groupby(times.tolist()):
            answers.append(self.checked_arrivals(link, len(list(chunks))))
        return np.concatenate(answers)

    def lookahead(self, chunks: int) -> int:
        """How many chunks to ask for when this many are needed, if the time does not matter."""
        return max(chunks, LOOKAHEAD_CHUNKS)

    def expected_losses(self, links: list[LinkState], duration: float | None) -> NDArray[np.float64]:
        """Each link's mean loss over a run of this duration, which a run with a server does not know."""
        return np.array([link.loss for link in links])

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # A subclass with arrivals of its own may read the time, although its parent's did not.
        if "arrivals" in vars(cls) and "time_varying" not in vars(cls) and cls.time_varying is False:
            cls.time_varying = None


class Bernoulli(Channel, kind="bernoulli"):
    """Each chunk is lost on its own."""

    time_varying = False

    def lookahead(self, chunks: int) -> int:
        """Its draws do not depend on how they are cut up, so large messages can share one too."""
        return max(min(16 * chunks, 2**14), chunks, LOOKAHEAD_CHUNKS)

    def arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        return link.rng.random(chunks, np.float32) >= link.loss


class GilbertElliott(Channel, kind="gilbert_elliott"):
    """Losses come in bursts: a chain that loses every chunk in its bad state and none in its good one."""

    time_varying = False

    burst: float = Field(10.0, ge=1, le=1e9)
    """Mean number of chunks lost in a row. It must be at least loss / (1 - loss)."""

    def mean_loss(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        loss = super().mean_loss(graph, seed)
        worst = loss[loss < 1].max(initial=0)
        if worst / (1 - worst) > self.burst * (1 + 1e-9):
            raise InputError(
                f"channel.burst: a loss of {worst:g} needs a mean burst of at least {worst / (1 - worst):g}"
            )
        return loss

    def arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        if link.loss in (0, 1):
            return np.full(chunks, link.loss == 0)
        good = link.memory["good"] if link.memory else link.rng.random() >= link.loss
        recover = 1 / self.burst
        fail = min(1.0, recover * link.loss / (1 - link.loss))
        # Stays are geometric, so the rest of the one under way can be drawn afresh.
        leave = (fail, recover) if good else (recover, fail)
        pairs = int(1.3 * chunks / (1 / fail + 1 / recover)) + 4
        stays = np.empty(0, np.int64)
        while stays.sum() <= chunks:
            stays = np.append(stays, np.minimum(link.rng.geometric(leave, (pairs, 2)), chunks + 1))
        states = np.repeat(np.arange(len(stays)) % 2 != good, stays)
        link.memory["good"] = bool(states[chunks])
        return states[:chunks]


Decibels = Annotated[Quantity, Within(-300, 300, "-300 to 300 dB")]


class Rayleigh(Channel, kind="rayleigh"):
    """Block fading: a block is lost when its SNR, exponential about the link's mean, is under a threshold.

    The outage is 1 - exp(-threshold / mean SNR). With neither `snr_db` nor `reference_snr_db`, it is `loss`.
    """

    time_varying = False

    snr_db: Decibels | None = None
    """Mean SNR of each link."""
    reference_snr_db: Decibels | None = None
    """Mean SNR at distance 1, for graphs with positions."""
    path_loss_exponent: float = Field(3.0, gt=0)
    """Mean SNR falls with distance to this power."""
    threshold_db: float = Field(0.0, ge=-300, le=300)
    """The least SNR that decodes."""
    coherence: int = Field(10, ge=1, le=10**9)
    """Chunks in a row that share one fade."""

    @model_validator(mode="after")
    def _one_source_of_snr(self) -> Self:
        if self.snr_db is not None and self.reference_snr_db is not None:
            raise ValueError("give snr_db or reference_snr_db, not both")
        return self

    def mean_loss(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        loss = super().mean_loss(graph, seed)
        snr_db = self.snr_db if self.reference_snr_db is None else self.reference_snr_db
        if snr_db is None:
            return loss
        shortfall = 10 ** ((self.threshold_db - draw(snr_db, seed, "channel.snr_db", link_keys(graph))) / 10)
        if self.reference_snr_db is not None:
            if graph.positions is None:
                raise InputError("channel.reference_snr_db: the topology has no positions; give snr_db")
            distance = np.linalg.norm(graph.positions[graph.sources] - graph.positions[graph.targets], axis=1)
            shortfall = shortfall * distance**self.path_loss_exponent
        return 1 - (1 - loss) * np.exp(-shortfall)

    def arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        used, good = link.memory.get("block", (self.coherence, False))
        blocks = (used + np.arange(chunks)) // self.coherence
        least_gain = -math.log1p(-link.loss) if link.loss < 1 else math.inf
        fades = np.append(good, link.rng.standard_exponential(blocks[-1]) >= least_gain)
        link.memory["block"] = (used + chunks - blocks[-1] * self.coherence, fades[-1])
        return fades[blocks]


class Replay(Channel, kind="replay"):
    """Each chunk arrives with the delivery rate last measured on its link (before any, the first)."""

    time_varying = True

    path: InputFile | None = None
    """A K7 file, or a CSV of time, source, target and delivery or loss. Default: the topology's file."""
    speed: float = Field(1.0, gt=0)
    """Seconds of the trace per virtual second."""
    start: float = Field(0.0, ge=0)
    """Seconds into the trace at which the run begins."""
    columns: Meanings = Field(default={})
    """What the trace's unclear columns mean, such as {rssi: ignore}. Default: the topology's."""

    def links(self, graph: Graph, seed: int) -> list[LinkState]:
        assert self.path is not None
        links = super().links(graph, seed)
        for link, (times, delivery) in zip(
            links, replayed_links(self.path, graph, self.columns), strict=True
        ):
            link.memory.update(changes=times[1:], delivery=delivery * (1 - link.loss))
        return links

    def expected_losses(self, links: list[LinkState], duration: float | None) -> NDArray[np.float64]:
        """Each measurement counts for as long as it holds in the run, or else in the rest of the trace."""
        last = max((link.memory["changes"].max(initial=0) for link in links), default=0)
        end = self.start + self.speed * duration if duration else max(last, self.start + 1e-6)
        spans = (
            np.diff(np.r_[self.start, link.memory["changes"], end].clip(self.start, end)) for link in links
        )
        return np.array(
            [
                1 - np.average(link.memory["delivery"], weights=each)
                for link, each in zip(links, spans, strict=True)
            ]
        )

    def arrivals_at(self, link: LinkState, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        latest = link.memory["changes"].searchsorted(self.start + self.speed * times, "right")
        return link.rng.random(len(times)) < link.memory["delivery"][latest]
