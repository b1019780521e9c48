"""Channels decide which chunks a link loses."""

import math
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dflsim.components import Component, InputFile
from dflsim.config.quantities import MAX_SECONDS, LinkShare, Quantity, Within, draw
from dflsim.config.tables import Meanings
from dflsim.core.streams import stream, uniforms
from dflsim.errors import InputError
from dflsim.network.contacts import Motion
from dflsim.network.files import replayed_links
from dflsim.network.graph import Graph

LOOKAHEAD_CHUNKS = 512
"""Drawing about this many chunks at once hides the cost of a draw when messages are small."""

LOOKAHEAD_GAINS = 256
DRAWS_PER_EPOCH = 256
SAMPLES_PER_CONTACT = 8
"""The mean loss of a moving link is estimated from so many distances in each contact."""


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
        return list(map(LinkState, *ends, self.mean_loss(graph, seed).tolist(), strict=True))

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

    def reads_time(self, link: LinkState) -> bool | None:
        """`time_varying`, for a channel where that depends on its keys."""
        return self.time_varying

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


def _one_of(channel: Channel, in_chunks: str, in_seconds: str) -> None:
    default = type(channel).model_fields[in_chunks].default
    if getattr(channel, in_seconds) is not None and getattr(channel, in_chunks) != default:
        raise ValueError(f"give {in_chunks}, which counts chunks, or {in_seconds}, not both")


def _key(link: LinkState) -> int:
    """Draws that are keyed by this and by time are the same whenever, and however much, the link sends."""
    if "key" not in link.memory:
        link.memory["key"] = int(link.rng.integers(2**62))
    return link.memory["key"]


def _epoch(link: LinkState, epoch: int) -> NDArray[np.float64]:
    """A row of Poisson times, counted in epochs, and a row with a uniform draw for each."""
    rng = stream(_key(link), "bursts", epoch)
    count = max(1, rng.poisson(DRAWS_PER_EPOCH))
    return np.array([epoch + np.sort(rng.random(count)), rng.random(count)])


class GilbertElliott(Channel, kind="gilbert_elliott"):
    """Losses come in bursts: a chain that loses every chunk in its bad state and none in its good one."""

    time_varying = False

    burst: float = Field(10.0, ge=1, le=1e9)
    """Mean number of chunks lost in a row. It must be at least loss / (1 - loss)."""
    burst_seconds: float | None = Field(None, ge=1e-6, le=MAX_SECONDS)
    """In place of `burst`: the mean seconds of a bad spell, which passes whether or not the link sends."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        _one_of(self, "burst", "burst_seconds")
        return self

    def reads_time(self, link: LinkState) -> bool | None:
        return True if self.burst_seconds else self.time_varying

    def arrivals_at(self, link: LinkState, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        if self.burst_seconds is None or link.loss in (0, 1):
            return super().arrivals_at(link, times)
        # The chain is one whose state is drawn afresh, from its steady state, at Poisson times.
        places = times / (DRAWS_PER_EPOCH * self.burst_seconds * (1 - link.loss))
        arrived = np.empty(len(times), bool)
        for epoch in np.unique(epochs := places.astype(np.int64)).tolist():
            if link.memory.get("epoch") != epoch:
                link.memory.update(
                    epoch=epoch, draws=np.hstack([_epoch(link, epoch - 1), _epoch(link, epoch)])
                )
            (moments, draws), these = link.memory["draws"], epochs == epoch
            arrived[these] = draws[moments.searchsorted(places[these], "right") - 1] >= link.loss
        return arrived

    def mean_loss(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        loss = super().mean_loss(graph, seed)
        worst = loss[loss < 1].max(initial=0)
        if self.burst_seconds is None and worst / (1 - worst) > self.burst * (1 + 1e-9):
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


Track = tuple[NDArray[np.float64], list[NDArray[Any]]]
"""A node's waypoints: their times, then x + iy, and z if there is one."""

Decibels = Annotated[Quantity, Within(-300, 300, "-300 to 300 dB")]


class Rayleigh(Channel, kind="rayleigh"):
    """Block fading: a block is lost when its SNR, exponential about the link's mean, is under a threshold.

    The outage is 1 - exp(-threshold / mean SNR). With neither `snr_db` nor `reference_snr_db`, it is `loss`.
    """

    time_varying = False

    snr_db: Decibels | None = None
    """Mean SNR of each link."""
    reference_snr_db: Decibels | None = None
    """Mean SNR at distance 1, for graphs with positions. Among moving nodes, it follows the distance."""
    path_loss_exponent: float = Field(3.0, gt=0)
    """Mean SNR falls with distance to this power."""
    threshold_db: float = Field(0.0, ge=-300, le=300)
    """The least SNR that decodes."""
    coherence: int = Field(10, ge=1, le=10**9)
    """Chunks in a row that share one fade."""
    coherence_seconds: float | None = Field(None, ge=1e-9, le=MAX_SECONDS)
    """In place of `coherence`: the seconds that a fade lasts, whether or not the link sends."""

    @model_validator(mode="after")
    def _one_source_of_snr(self) -> Self:
        if self.snr_db is not None and self.reference_snr_db is not None:
            raise ValueError("give snr_db or reference_snr_db, not both")
        _one_of(self, "coherence", "coherence_seconds")
        return self

    def mean_loss(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        loss = super().mean_loss(graph, seed)
        if self.snr_db is None and self.reference_snr_db is None:
            return loss
        shortfall = self._shortfall(graph, seed)
        if self.reference_snr_db is None:
            return 1 - (1 - loss) * np.exp(-shortfall)
        if graph.positions is None:
            raise InputError("channel.reference_snr_db: the topology has no positions; give snr_db")
        if graph.motion is None or graph.contacts is None:
            distance = np.linalg.norm(graph.positions[graph.sources] - graph.positions[graph.targets], axis=1)
            return 1 - (1 - loss) * np.exp(-shortfall * distance**self.path_loss_exponent)
        links, lengths = graph.contacts.links, graph.contacts.lengths + 1e-12
        decoded = np.zeros(len(links))
        for part in (np.arange(SAMPLES_PER_CONTACT) + 0.5) / SAMPLES_PER_CONTACT:
            times = graph.contacts.starts + part * lengths
            ones, others = (
                graph.motion.positions(ends[links], times) for ends in (graph.sources, graph.targets)
            )
            distance = np.linalg.norm(ones - others, axis=1)
            decoded += np.exp(-shortfall[links] * distance**self.path_loss_exponent) / SAMPLES_PER_CONTACT
        return 1 - (1 - loss) * np.bincount(links, decoded * lengths) / np.bincount(links, lengths)

    def _shortfall(self, graph: Graph, seed: int) -> NDArray[np.float64]:
        """The threshold over each link's mean SNR, or over that at distance 1."""
        snr_db = self.snr_db if self.reference_snr_db is None else self.reference_snr_db
        assert snr_db is not None
        return 10 ** ((self.threshold_db - draw(snr_db, seed, "channel.snr_db", link_keys(graph))) / 10)

    def links(self, graph: Graph, seed: int) -> list[LinkState]:
        links = super().links(graph, seed)
        if graph.motion is not None and self.reference_snr_db is not None:
            tracks, losses = _tracks(graph.motion), super().mean_loss(graph, seed).tolist()
            for link, loss, shortfall in zip(
                links, losses, self._shortfall(graph, seed).tolist(), strict=True
            ):
                link.memory["path"] = tracks[link.source], tracks[link.target], _least_gain(loss), shortfall
        return links

    def reads_time(self, link: LinkState) -> bool | None:
        return True if self.coherence_seconds or "path" in link.memory else self.time_varying

    def arrivals(self, link: LinkState, chunks: int) -> NDArray[np.bool_]:
        return self._next_gains(link, chunks) >= _least_gain(link.loss)

    def arrivals_at(self, link: LinkState, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        if self.coherence_seconds is None and "path" not in link.memory:
            return super().arrivals_at(link, times)
        least = _least_gain(link.loss)
        if "path" in link.memory:
            one, other, least, shortfall = link.memory["path"]
            when = times.item(0) if times.item(0) == times.item(-1) else times
            least += shortfall * _squared_distance(one, other, when) ** (self.path_loss_exponent / 2)
        if self.coherence_seconds is None:
            return self._next_gains(link, len(times)) >= least
        # Each link's fades change at moments of its own.
        blocks = (times / self.coherence_seconds + _key(link) / 2**62).astype(np.int64)
        return -np.log(uniforms(_key(link), "fades", blocks)) >= least

    def _next_gains(self, link: LinkState, chunks: int) -> NDArray[np.float64]:
        """A link that is asked for each message on its own still draws for many at once."""
        gains = link.memory.get("gains", ())
        if len(gains) < chunks:
            count = max(chunks - len(gains), LOOKAHEAD_GAINS * ("path" in link.memory))
            used, gain = link.memory.get("block", (self.coherence, 0.0))
            blocks = np.arange(used, used + count) // self.coherence
            fades = np.concatenate([[gain], link.rng.standard_exponential(blocks[-1])])
            link.memory["block"] = (used + count - blocks[-1] * self.coherence, fades[-1])
            gains = np.concatenate([gains, fades[blocks]])
        link.memory["gains"] = gains[chunks:] if len(gains) > chunks else ()
        return gains[:chunks]


def _least_gain(loss: float) -> float:
    """The power gain, exponential with mean 1, that is not reached with this probability."""
    return -math.log1p(-loss) if loss < 1 else math.inf


def _tracks(motion: Motion) -> list[Track]:
    points = motion.points
    planes = [points[:, 0] + 1j * points[:, 1], *points[:, 2:].T.copy()]
    spans = map(slice, motion.firsts, motion.lasts + 1, strict=True)
    return [(motion.times[span], [plane[span] for plane in planes]) for span in spans]


def _squared_distance(one: Track, other: Track, times: Any) -> Any:
    """It runs for each message on each link, where `Motion.positions` would cost five times as much."""
    total = 0.0
    for own, others in zip(one[1], other[1], strict=True):
        total += abs(np.interp(times, one[0], own) - np.interp(times, other[0], others)) ** 2
    return total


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
