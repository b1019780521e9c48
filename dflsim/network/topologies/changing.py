"""Topologies whose links come and go: moving nodes, and traces of contacts."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from dflsim.components import InputFile
from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings
from dflsim.network.encounters import encounters
from dflsim.network.files.contacts import Format, Meetings, read_contacts
from dflsim.network.files.timed import Start, run_begins
from dflsim.network.graph import Graph
from dflsim.network.mobility import PAST_THE_END, Mobility, Traced
from dflsim.network.topologies.base import DEFAULT_NODES, Topology

DEFAULT_RANGE = 30.0


class Changing(Topology):
    """A topology whose links depend on the run's duration."""

    def names(self) -> list[str]:
        raise NotImplementedError

    def build(self, seed: int) -> Graph:
        raise TypeError("the links of this topology depend on the duration; call build_for(seed, duration)")

    def size(self) -> tuple[int, int]:
        return len(self.names()), 0

    def size_for(self, duration: float) -> tuple[int, int]:
        graph = self.build_for(0, duration)
        return len(graph.names), len(graph.sources)


class Mobile(Changing, kind="mobile"):
    """Moving nodes, linked while they are within radio range."""

    range: float | None = Field(None, gt=0, le=1e12)
    """Radio range in metres. A trace needs it; for random motion the default is 30."""
    mobility: Mobility = Field("random_waypoint", validate_default=True)
    """How the nodes move."""

    @model_validator(mode="after")
    def _fits_the_trace(self) -> Self:
        if self.range is None and isinstance(self.mobility, Traced):
            raise ValueError("a trace of movements needs topology.range, the distance that a radio reaches")
        if self.nodes is not None and (names := self.mobility.names()):
            self._check_nodes(len(names), "the trace")
        return self

    def names(self) -> list[str]:
        return self.mobility.names() or list(map(str, range(self.nodes or DEFAULT_NODES)))

    def size(self) -> tuple[int, int]:
        return self.nodes or len(self.names()), 0

    def size_for(self, duration: float) -> tuple[int, int]:
        if (share := self.mobility.meeting_share(self.range or DEFAULT_RANGE, duration)) is None:
            return super().size_for(duration)
        nodes = self.size()[0]
        return nodes, round(nodes * (nodes - 1) * share)

    def build_for(self, seed: int, duration: float) -> Graph:
        names = self.names()
        motion = self.mobility.motion(len(names), seed, duration)
        met = encounters(motion, self.range or DEFAULT_RANGE, duration + PAST_THE_END)
        graph = Graph.from_contacts(names, *met, duration)
        return replace(graph, motion=motion, positions=motion.positions(np.arange(len(names)), 0))


class ContactTrace(Changing, kind="contacts"):
    """A file that says which pairs are in contact, and when."""

    path: InputFile
    """The file, gzipped or not."""
    format: Format | None = None
    """Rows of source, target, start and end; SocioPatterns' `t i j`; or the ONE's events. Default: what
    the file shows."""
    interval: float | None = Field(None, ge=1e-6, le=MAX_SECONDS)
    """For tij: the seconds of contact, up to its time, that a row stands for. SocioPatterns has 20."""
    start: Start = 0.0
    """The file's time, in seconds, at which the run starts, or `first` for its earliest contact."""
    columns: Meanings = Field(default={})
    """What columns mean, such as {since: start (ms), rssi: ignore}."""

    @model_validator(mode="after")
    def _file_has_the_nodes(self) -> Self:
        if self.nodes is not None:
            self._check_nodes(len(self.names()), self.path.name)
        return self

    def meetings(self) -> Meetings:
        return read_contacts(self.path, self.format, self.columns, self.interval)

    def names(self) -> list[str]:
        return self.meetings().names

    def build_for(self, seed: int, duration: float) -> Graph:
        met = self.meetings()
        begin = run_begins(self.path, self.start, met.starts.min(), met.ends.max(), duration)
        # A contact that the file never closes gets a finite end, past every run's.
        ends = np.minimum(met.ends - begin, 2 * MAX_SECONDS)
        return Graph.from_contacts(met.names, met.ones, met.others, met.starts - begin, ends, duration)
