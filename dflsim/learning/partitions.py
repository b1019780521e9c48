"""Ways of dealing the training rows out to the nodes."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dflsim.components import Component, InputFile
from dflsim.config.tables import Meanings, Table, parsed_once, read_table
from dflsim.config.tables.table import ROW_LABELS
from dflsim.errors import InputError
from dflsim.learning.arrays import node_indices
from dflsim.learning.data import Data, DataShape

Rows = NDArray[np.int64]

_COLUMNS = {
    "node": ("owner", "owners", "client", "node id", "owner id", "client id"),
    "row": ("index", "idx", "sample", "row id", "row index", "sample id", "sample index", "id", *ROW_LABELS),
}


class Partition(Component, family="partition"):
    """Which node holds each training row."""

    default_kind: ClassVar[str] = "iid"
    needs_labels: ClassVar[bool] = False

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        """The node that gets each of `rows`, the training rows that are not held out."""
        raise NotImplementedError

    def check(self, shape: DataShape, nodes: int) -> None:
        """Refuse, before any data are read, what `owners` could not do."""
        if self.needs_labels and shape.task != "classes":
            raise InputError(
                f"data.partition: {self.kind} divides by class, and these data have none; use iid"
            )

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, dict) and str(value).lower().endswith((".npy", ".csv")):
            return {"kind": "file", "path": value}
        if not isinstance(value, dict) and str(value).lower().endswith(".json"):
            return {"kind": "json", "path": value}
        return super().from_shorthand(value)


def group_order(keys: Rows) -> Rows:
    """A stable argsort of small whole numbers. Narrowed to 16 bits or fewer, it takes linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")


def _shuffled_by_class(labels: Rows, draws: np.random.Generator) -> Rows:
    shuffled = draws.permutation(len(labels))
    return shuffled[group_order(labels[shuffled])]


class Iid(Partition, kind="iid"):
    """Rows at random, equally many to each node (give or take one)."""

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        return draws.permutation(len(rows)) % nodes


class Dirichlet(Partition, kind="dirichlet"):
    """Each class is divided among the nodes in shares drawn from Dirichlet(alpha). A node may get nothing."""

    needs_labels = True

    alpha: float = Field(0.5, gt=0, le=1e9)
    """The concentration: near 0 each class goes to one node, and large values approach iid."""

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        labels = data.train_y[rows]
        order, dealt = _shuffled_by_class(labels, draws), []
        for count in np.bincount(labels).tolist():
            # Evenly spaced points with a random start give each node its share, rounded without bias.
            points = (np.arange(count) + draws.random()) / max(count, 1)
            dealt.append(np.searchsorted(np.cumsum(self._shares(nodes, draws))[:-1], points, side="right"))
        owners = np.empty_like(rows)
        owners[order] = np.concatenate(dealt)
        return owners

    def _shares(self, nodes: int, draws: np.random.Generator) -> NDArray[np.float64]:
        # Gamma(a) is Gamma(a + 1) U^(1/a). Taking a times its logarithm keeps a tiny a from underflowing.
        scores = self.alpha * np.log(draws.standard_gamma(self.alpha + 1, nodes)) - draws.exponential(
            size=nodes
        )
        with np.errstate(over="ignore"):
            weights = np.exp((scores - scores.max()) / self.alpha)
        return weights / weights.sum()


class Shards(Partition, kind="shards"):
    """Rows are sorted by class and cut into equal shards, and each node gets a few at random."""

    needs_labels = True

    per_node: int = Field(2, ge=1)
    """Shards for each node, which is about the number of classes that it sees."""

    def check(self, shape: DataShape, nodes: int) -> None:
        super().check(shape, nodes)
        if nodes * self.per_node > shape.train_rows:
            raise InputError(
                f"data.partition: {shape.train_rows:,} rows cannot make {self.per_node:,} shards "
                f"for each of {nodes:,} nodes"
            )

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        shard_owners = draws.permutation(nodes * self.per_node) % nodes
        owners = np.empty_like(rows)
        shard_of_position = np.arange(len(rows)) * len(shard_owners) // len(rows)
        owners[_shuffled_by_class(data.train_y[rows], draws)] = shard_owners[shard_of_position]
        return owners


class File(Partition, kind="file"):
    """A file gives the owner of each training row, as the node's index in node order, from 0."""

    path: InputFile
    """A .npy array, or a CSV with a `node` column and, unless it is in row order, a `row` column."""
    columns: Meanings = Field(default={})
    """What a CSV's other columns mean, such as {image_id: row, label: ignore}."""

    def check(self, shape: DataShape, nodes: int) -> None:
        self._read(shape.train_rows, nodes)

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        return self._read(len(data.train_y), nodes)[rows]

    def _read(self, rows: int, nodes: int) -> Rows:
        listed = (
            self._read_npy() if self.path.suffix.lower() == ".npy" else read_owners(self.path, self.columns)
        )
        try:
            return within_nodes(node_indices(listed, rows), nodes)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _read_npy(self) -> NDArray[Any]:
        try:
            return np.array(np.lib.format.open_memmap(self.path, mode="r"))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path}: not an array of numbers from numpy.save ({error})") from error


@parsed_once
def read_owners(path: Path, meanings: Meanings) -> Rows:
    """The owner of each row, from a table."""
    table = read_table(path, _COLUMNS, ["node"], meanings)
    owners = _indices(table, "node")
    if "row" not in table:
        for other in table.cells.columns.drop("node")[:1]:
            raise InputError(
                f"{path}: no column numbers the rows, and '{other}' may be naming them; add a column `row`, "
                f"or if the lines are in row order, set `columns: {{{other}: ignore}}`"
            )
        return owners
    rows = _indices(table, "row")
    if (missing := np.setdiff1d(np.arange(len(rows)), rows)).size:
        raise InputError(f"{path}: row {missing[0]} has no owner; list each row once, counting from 0")
    return owners[np.argsort(rows)]


def _indices(table: Table, column: str) -> Rows:
    values = table.numbers(column, {}, 0, 2**53)
    for row in np.flatnonzero(values % 1)[:1]:
        raise table.error(row, f"{column} must be a whole number, not {values[row]:g}")
    return values.astype(np.int64)


def within_nodes(owners: Rows, nodes: int) -> Rows:
    if owners.max() >= nodes:
        raise InputError(
            f"the owner of row {owners.argmax()} is node {owners.max()}, "
            f"but the {nodes} nodes are numbered 0 to {nodes - 1}"
        )
    return owners
