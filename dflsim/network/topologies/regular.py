"""Topologies with no randomness."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from dflsim.errors import ScenarioWarning
from dflsim.network.graph import Graph
from dflsim.network.topologies.base import DEFAULT_NODES, Generated, Topology


class Circulant(Generated):
    """Every node sends to those a fixed set of hops ahead of it."""

    directed: bool = True
    """With false, every link also runs the other way."""

    def hops(self) -> Sequence[int]:
        raise NotImplementedError

    def _distinct_hops(self) -> list[int]:
        signs = (1,) if self.directed else (1, -1)
        return sorted({sign * hop % self.nodes for hop in self.hops() for sign in signs} - {0})

    def build(self, seed: int) -> Graph:
        hops = np.array(self._distinct_hops(), np.int64)
        nodes = np.arange(self.nodes)
        return Graph.from_links(
            self.nodes, nodes.repeat(len(hops)), (nodes[:, None] + hops).ravel() % self.nodes
        )

    def size(self) -> tuple[int, int]:
        return self.nodes, self.nodes * len(self._distinct_hops())


class Ring(Circulant, kind="ring"):
    """Each node sends to the next."""

    def hops(self) -> Sequence[int]:
        return [1]


class Exponential(Circulant, kind="exponential"):
    """Each node sends to those 1, 2, 4, 8, ... places ahead."""

    def hops(self) -> Sequence[int]:
        return [2**power for power in range((self.nodes - 1).bit_length())]


class Complete(Generated, kind="complete"):
    """Each node sends to every other."""

    def build(self, seed: int) -> Graph:
        return Graph.from_links(self.nodes, *np.divmod(np.arange(self.nodes**2), self.nodes))

    def size(self) -> tuple[int, int]:
        return self.nodes, self.nodes * (self.nodes - 1)


class Star(Generated, kind="star"):
    """Node 0 exchanges with every other node."""

    def build(self, seed: int) -> Graph:
        return Graph.from_links(self.nodes, np.zeros(self.nodes), np.arange(self.nodes)).both_ways()

    def size(self) -> tuple[int, int]:
        return self.nodes, 2 * (self.nodes - 1)


class Lattice(Topology):
    """Nodes in rows and columns, numbered row by row."""

    rows: int | None = Field(None, ge=1)
    """Number of rows. Default: what `nodes` (20 if not given) and `columns` leave, as square as can be."""
    columns: int | None = Field(None, ge=1)
    """Number of columns. Default: likewise."""

    @model_validator(mode="after")
    def _shape_holds_the_nodes(self) -> Self:
        rows, columns = self.shape()
        self._check_nodes(rows * columns, f"a {self.kind} of {rows} by {columns}")
        return self

    def shape(self) -> tuple[int, int]:
        if side := self.rows or self.columns:
            other = max(1, self.nodes // side) if self.nodes else side
            return self.rows or other, self.columns or other
        nodes = self.nodes or DEFAULT_NODES
        rows = next(rows for rows in range(math.isqrt(nodes), 0, -1) if nodes % rows == 0)
        return rows, nodes // rows

    def _lattice(self, wrap: bool) -> Graph:
        rows, columns = self.shape()
        if rows == 1 and columns > 3 and not (self.rows or self.columns):
            warnings.warn(
                f"{columns} is prime, so this {self.kind} is a single row", ScenarioWarning, stacklevel=2
            )
        node = np.arange(rows * columns).reshape(rows, columns)
        # Past an edge lies the far side or, without wrapping, the node itself: a loop, which is dropped.
        beyond = np.pad(node, (0, 1), "wrap" if wrap else "edge")
        neighbours = np.r_[beyond[:-1, 1:].ravel(), beyond[1:, :-1].ravel()]
        return Graph.from_links(node.size, np.tile(node.ravel(), 2), neighbours).both_ways()


class Grid(Lattice, kind="grid"):
    """Each node exchanges with those above, below, left and right of it."""

    spacing: float = Field(10, gt=0)
    """Metres between neighbours."""

    def build(self, seed: int) -> Graph:
        row, column = np.indices(self.shape()).reshape(2, -1)
        return replace(self._lattice(wrap=False), positions=np.c_[column, row] * self.spacing)

    def size(self) -> tuple[int, int]:
        rows, columns = self.shape()
        return rows * columns, 2 * (rows * (columns - 1) + columns * (rows - 1))


class Torus(Lattice, kind="torus"):
    """A grid whose opposite edges are joined."""

    def build(self, seed: int) -> Graph:
        return self._lattice(wrap=True)

    def size(self) -> tuple[int, int]:
        rows, columns = self.shape()
        return rows * columns, rows * columns * (min(rows - 1, 2) + min(columns - 1, 2))
