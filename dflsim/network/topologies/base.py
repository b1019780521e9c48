"""What all topologies share."""

from typing import Any, ClassVar

import networkx as nx
from pydantic import Field, field_validator

from dflsim.components import Component
from dflsim.errors import InputError
from dflsim.network.files import with_file_kind
from dflsim.network.graph import Graph

DEFAULT_NODES = 20
MAX_NODES = 10**9


class Topology(Component, family="topology"):
    """Who sends to whom."""

    default_kind: ClassVar[str] = "erdos_renyi"

    nodes: int | None = Field(None, ge=1, le=MAX_NODES)
    """Number of nodes. Where the other keys already fix it, it is optional and must agree."""

    def build(self, seed: int) -> Graph:
        raise NotImplementedError

    def size(self) -> tuple[int, int]:
        """Nodes and directed links. Where links are random, their number is an estimate."""
        graph = self.build(0)
        return len(graph.names), len(graph.sources)

    def build_for(self, seed: int, duration: float) -> Graph:
        """The graph of a run that lasts so many seconds, which matters only where links come and go."""
        return self.build(seed)

    def size_for(self, duration: float) -> tuple[int, int]:
        return self.size()

    def _check_nodes(self, count: int, what: str) -> None:
        if self.nodes not in (None, count):
            raise InputError(
                f"nodes is {self.nodes}, but {what} has {count}; leave nodes out, or set it to null"
            )

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, nx.Graph):
            return {"kind": "inline", "links": value}
        return with_file_kind(value, "file") or super().from_shorthand(value)


class Generated(Topology):
    """A topology that can be made for any number of nodes."""

    nodes: int = Field(DEFAULT_NODES, ge=1, le=MAX_NODES)
    """Number of nodes."""

    @field_validator("nodes", mode="before")
    @classmethod
    def _null_is_default(cls, nodes: Any) -> Any:
        """A change of kind can carry `nodes: null` over from a file."""
        return DEFAULT_NODES if nodes is None else nodes
