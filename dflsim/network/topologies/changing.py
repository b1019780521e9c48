"""Topologies whose links come and go: moving nodes, and traces of contacts."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from dflsim.components import InputFile
from dflsim.config.tables import Meanings
from dflsim.network.encounters import encounters
from dflsim.network.files.contacts import read_contacts
from dflsim.network.graph import Graph
from dflsim.network.mobility import Mobility
from dflsim.network.topologies.base import DEFAULT_NODES, Topology

_PAST_THE_END = 1.0
"""Seconds for which motion goes on after the run, so that the run's last instant is like any other."""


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

    range: float = Field(30, gt=0, le=1e12)
    """Radio range in metres."""
    mobility: Mobility = Field("random_waypoint", validate_default=True)
    """How the nodes move."""

    @model_validator(mode="after")
    def _trace_has_the_nodes(self) -> Self:
        if self.nodes is not None and (names := self.mobility.names()):
            self._check_nodes(len(names), "the trace")
        return self

    def names(self) -> list[str]:
        return self.mobility.names() or list(map(str, range(self.nodes or DEFAULT_NODES)))

    def size(self) -> tuple[int, int]:
        return self.nodes or len(self.names()), 0

    def size_for(self, duration: float) -> tuple[int, int]:
        if (share := self.mobility.meeting_share(self.range, duration)) is None:
            return super().size_for(duration)
        nodes = self.size()[0]
        return nodes, round(nodes * (nodes - 1) * share)

    def build_for(self, seed: int, duration: float) -> Graph:
        names, until = self.names(), duration + _PAST_THE_END
        motion = self.mobility.motion(len(names), seed, until)
        graph = Graph.from_contacts(names, *encounters(motion, self.range, until), duration)
        return replace(graph, motion=motion, positions=motion.positions(np.arange(len(names)), 0))


class ContactTrace(Changing, kind="contacts"):
    """A file that says which pairs are in contact, and when."""

    path: InputFile
    """The file, gzipped or not."""
    columns: Meanings = Field(default={})
    """What columns mean, such as {begin: start (ms), rssi: ignore}."""

    @model_validator(mode="after")
    def _file_has_the_nodes(self) -> Self:
        if self.nodes is not None:
            self._check_nodes(len(self.names()), self.path.name)
        return self

    def names(self) -> list[str]:
        return read_contacts(self.path, self.columns).names

    def build_for(self, seed: int, duration: float) -> Graph:
        met = read_contacts(self.path, self.columns)
        return Graph.from_contacts(met.names, met.ones, met.others, met.starts, met.ends, duration)
