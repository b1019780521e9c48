"""The mobility family: how nodes move."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field
lazy from scipy.signal import lfilter  # It takes long to import, and nothing else needs it.

from dflsim.components import Component, InputFile
from dflsim.config.quantities import MAX_SECONDS, Quantity, Within, draw
from dflsim.config.tables import Meanings
from dflsim.core.ragged import Integers
from dflsim.core.streams import uniforms
from dflsim.errors import InputError
from dflsim.network.contacts import Floats, Motion
from dflsim.network.files import with_file_kind
from dflsim.network.files.movements import read_movements
from dflsim.network.files.timed import Start, run_begins

MAX_WAYPOINTS = 10**7
PAST_THE_END = 1.0
"""Seconds for which motion goes on after the run, so that the run's last instant is like any other."""
_SLOWEST = 1e-12
"""The speed of a node that stands still, which keeps its arrival finite."""


def _not_a_list(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise ValueError(f"expected a number or a distribution, such as {{uniform: {list(value[:2])}}}")
    return value


Speed = Annotated[Quantity, Within(0, 1e6, "0 to 1e6 metres per second"), BeforeValidator(_not_a_list)]
Pause = Annotated[Quantity, Within(0, MAX_SECONDS, "0 to 1e9 seconds"), BeforeValidator(_not_a_list)]


class Mobility(Component, family="mobility"):
    """How nodes move."""

    default_kind: ClassVar[str] = "random_waypoint"

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return with_file_kind(value, "trace") or super().from_shorthand(value)

    def motion(self, nodes: int, seed: int, duration: float) -> Motion:
        """The nodes' ways until PAST_THE_END of the run. A longer run only adds to them."""
        raise NotImplementedError

    def names(self) -> list[str] | None:
        """The nodes, where the kind itself decides them."""
        return None

    def meeting_share(self, reach: float, duration: float) -> float | None:
        """Roughly the share of pairs that meet, where that is known without moving the nodes."""
        return None


class InASquare(Mobility):
    """Random motion that starts at uniform places in a square."""

    side: float = Field(100, ge=1e-6, le=1e9)
    """The square's side in metres."""
    speed: Speed = Field({"uniform": [1, 5]})
    """Metres per second: drawn for each leg of random_waypoint, and as each node's mean in gauss_markov."""

    def meeting_share(self, reach: float, duration: float) -> float:
        # A node's disc sweeps the square at the mean relative speed, which is 4 / pi times its own.
        swept = math.pi * reach**2 + 2 * reach * duration * self._mean_speed() * 4 / math.pi
        return -math.expm1(-swept / self.side**2)

    def _mean_speed(self) -> float:
        return float(draw(self.speed, 0, "sample", np.arange(100)).mean())

    def _places(self, seed: int, keys: Integers) -> Floats:
        return self.side * np.stack([uniforms(seed, f"mobility.{axis}", keys) for axis in "xy"], axis=-1)


def _keys(nodes: int, legs: float) -> Integers:
    """A key for each node and leg, so that a draw depends on neither the node count nor the duration."""
    if nodes * legs > MAX_WAYPOINTS:
        raise InputError(
            f"topology.mobility: the nodes pass more than the limit of {MAX_WAYPOINTS:,} waypoints; "
            "use fewer nodes, longer legs or a shorter duration"
        )
    return (np.arange(nodes)[:, None] << 32) + np.arange(int(legs))


def _drawn(quantity: Quantity, seed: int, name: str, keys: Integers) -> Floats:
    return draw(quantity, seed, f"mobility.{name}", keys.ravel()).reshape(keys.shape)


def _motion(times: Floats, points: Floats, until: float) -> Motion:
    """From a row of waypoints for each node, up to the first that is past `until`."""
    kept = np.ones(times.shape, bool)
    kept[:, 1:] = times[:, :-1] <= until
    return Motion(np.nonzero(kept)[0], times[kept], points[kept])


class RandomWaypoint(InASquare, kind="random_waypoint"):
    """Each node goes straight to a uniform place in the square, pauses, and picks the next."""

    pause: Pause = 0.0
    """Seconds that a node rests on arriving, drawn for each leg."""

    def motion(self, nodes: int, seed: int, duration: float) -> Motion:
        legs, until = 4, duration + PAST_THE_END
        while True:
            keys = _keys(nodes, legs)
            places = self._places(seed, keys)
            speeds = np.maximum(_drawn(self.speed, seed, "speed", keys[:, 1:]), _SLOWEST)
            travel = np.linalg.norm(np.diff(places, axis=1), axis=2) / speeds
            spans = np.stack([travel, _drawn(self.pause, seed, "pause", keys[:, 1:])], axis=2)
            times = np.pad(spans.reshape(nodes, -1).cumsum(axis=1), [(0, 0), (1, 0)])
            if (reached := times[:, -1].min()) > until:
                points = np.repeat(places, 2, axis=1)[:, 1:]
                distinct = slice(None, None, 1 if self.pause else 2)
                return _motion(times[:, distinct], points[:, distinct], until)
            legs = int(legs * min(8, 1.1 * until / reached)) + 1


class GaussMarkov(InASquare, kind="gauss_markov"):
    """Speed and heading wander around each node's own means, and the square's walls reflect."""

    memory: float = Field(0.75, ge=0, le=1)
    """The correlation of speed and heading from one interval to the next. With 1, nodes go straight."""
    interval: float = Field(1.0, ge=1e-6, le=MAX_SECONDS)
    """Seconds between changes of speed and heading."""
    speed_variation: float = Field(0.2, ge=0, le=1)
    """Deviation of a node's speed over its mean."""
    heading_deviation: float = Field(0.5, ge=0, le=100)
    """Deviation of a node's heading, in radians."""

    def motion(self, nodes: int, seed: int, duration: float) -> Motion:
        until = duration + PAST_THE_END
        keys = _keys(nodes, until / self.interval + 3)
        own = keys[:, :1]
        speeds = _drawn(self.speed, seed, "speed", own) * (
            1 + self.speed_variation * self._wander(seed, "speed change", keys)
        )
        headings = 2 * math.pi * uniforms(seed, "mobility.heading", own)
        headings = headings + self.heading_deviation * self._wander(seed, "heading change", keys)
        moves = np.stack([np.cos(headings), np.sin(headings)], axis=2) * speeds.clip(0)[..., None]
        free = np.concatenate([self._places(seed, own), moves[:, :-1] * self.interval], axis=1).cumsum(axis=1)
        # Folding the plane onto the square mirrors a node's heading, and its mean, at each wall.
        points = self.side - np.abs(free % (2 * self.side) - self.side)
        return _motion(np.broadcast_to(np.arange(keys.shape[1]) * self.interval, keys.shape), points, until)

    def _wander(self, seed: int, name: str, keys: Integers) -> Floats:
        """Standard normal values, each correlated with the one before by `memory`."""
        shocks = _drawn({"normal": [0, 1]}, seed, name, keys)
        shocks[:, 1:] *= math.sqrt(1 - self.memory**2)
        return lfilter([1], [1, -self.memory], shocks, axis=1)


class Traced(Mobility, kind="trace"):
    """A table of time, node, x and y, ns-2 movements, or SUMO's floating car data."""

    path: InputFile
    """The file, gzipped or not."""
    start: Start = 0.0
    """The file's time, in seconds, at which the run starts, or `first` for its earliest."""
    columns: Meanings = Field(default={})
    """What columns mean, such as {east: x (km), battery: ignore}."""

    def names(self) -> list[str]:
        return read_movements(self.path, self.columns)[0]

    def motion(self, nodes: int, seed: int, duration: float) -> Motion:
        motion = read_movements(self.path, self.columns)[1]
        begin = run_begins(self.path, self.start, motion.times.min(), motion.times.max(), duration)
        return replace(motion, times=motion.times - begin)
