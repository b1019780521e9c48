"""When links exist and where nodes are, in a network that changes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dflsim.core.ragged import Integers

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Contacts:
    """The spells in which each link exists, from a start until just before an end, in seconds.

    They are sorted by link and then by time, and never touch. Each link has at least one, and the same as
    its reverse. All start within the run, and one that is still going at the run's end ends after it.
    """

    links: Integers
    starts: Floats
    ends: Floats
    duration: float
    """Of the run."""

    @cached_property
    def offsets(self) -> Integers:
        """The spells of a link are those from offsets[link] up to offsets[link + 1]."""
        return np.r_[0, np.cumsum(np.bincount(self.links))]

    def spells(self, link: int) -> Floats:
        """A row of start and end for each."""
        rows = slice(self.offsets[link], self.offsets[link + 1])
        return np.column_stack([self.starts[rows], self.ends[rows]])

    @property
    def lengths(self) -> Floats:
        """The seconds of each spell that lie within the run."""
        return np.minimum(self.ends, self.duration) - self.starts

    def links_at(self, time: float) -> Integers:
        return self.links[(self.starts <= time) & (time < self.ends)]


def merged(keys: Integers, starts: Floats, ends: Floats) -> tuple[Integers, Floats, Floats]:
    """Spells sorted by key and time, with those of one key joined where they touch or overlap."""
    # Starts and ends can be sorted apart: there is a gap wherever as many have ended as have started.
    by_start, by_end = np.lexsort((starts, keys)), np.lexsort((ends, keys))
    keys, starts, ends = keys[by_start], starts[by_start], ends[by_end]
    opens = np.ones(len(keys), bool)
    opens[1:] = (keys[1:] != keys[:-1]) | (starts[1:] > ends[:-1])
    return keys[opens], starts[opens], ends[np.roll(opens, -1)]


@dataclass(frozen=True, eq=False)
class Motion:
    """Waypoints, sorted by node and then by time. Every node has at least one.

    A node moves straight from each of its waypoints to the next, and is there from its first to its last.
    """

    nodes: Integers
    times: Floats
    points: Floats
    """Two or three coordinates in metres for each waypoint."""

    @cached_property
    def firsts(self) -> Integers:
        """Each node's first waypoint."""
        return np.flatnonzero(np.diff(self.nodes, prepend=-1))

    @cached_property
    def lasts(self) -> Integers:
        return np.r_[self.firsts[1:], len(self.nodes)] - 1

    @cached_property
    def velocities(self) -> Floats:
        """From each waypoint on. It is 0 at a node's last, and before a jump."""
        spans = np.diff(self.times, append=0)
        spans[self.lasts] = 0
        moves = np.diff(self.points, axis=0, append=self.points[-1:])
        return moves / np.where(spans > 0, spans, np.inf)[:, None]

    @cached_property
    def _order(self) -> NDArray[np.complex128]:
        """Complex numbers sort by their real part first, so one search finds a node and a time."""
        return self.nodes + 1j * self.times

    def waypoints(self, nodes: Integers, times: Floats) -> Integers:
        """The last that each node has reached at its time, or else its first."""
        return np.maximum(np.searchsorted(self._order, nodes + 1j * times, "right") - 1, self.firsts[nodes])

    def after(self, waypoints: Integers, times: Floats) -> Floats:
        """Positions on the legs that start at these waypoints."""
        elapsed = np.maximum(times - self.times[waypoints], 0)
        return self.points[waypoints] + self.velocities[waypoints] * elapsed[..., None]

    def positions(self, nodes: ArrayLike, times: ArrayLike) -> Floats:
        """Coordinates, in a last axis. A node that is not there is where it will appear, or was last."""
        nodes, times = np.asarray(nodes, np.int64), np.asarray(times, float)
        return self.after(self.waypoints(nodes, times), times)

    def mean_speeds(self, until: float) -> Floats:
        """Of each node that is there at all between time 0 and `until`, over the time that it is."""
        spans = np.diff(np.clip(self.times, 0, until), append=0)
        spans[self.lasts] = 0
        seconds = np.bincount(self.nodes, spans)
        metres = np.bincount(self.nodes, spans * np.linalg.norm(self.velocities, axis=1))
        return metres[seconds > 0] / seconds[seconds > 0]

    def present(self, nodes: ArrayLike, times: ArrayLike) -> NDArray[np.bool_]:
        nodes, times = np.asarray(nodes, np.int64), np.asarray(times, float)
        since, till = self.times[self.firsts[nodes]], self.times[self.lasts[nodes]]
        return (since <= times) & (times <= till)
