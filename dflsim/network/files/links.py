"""From a table of links or positions to a graph. Every format ends up here."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.tables.table import METRES, Table
from dflsim.errors import InputError
from dflsim.network.files.columns import Meanings, link_values, note
from dflsim.network.graph import Graph

_INTEGER = re.compile(r"[-+]?[0-9]+(\.0*)?|[0-9]\.[0-9]+e\+0[0-9]")
"""Also as pandas and numpy write a whole number that passed through a float."""


def node_order(names: Iterable[str]) -> list[str]:
    """Numeric order where all names are integers, otherwise order of appearance."""
    distinct = list(dict.fromkeys(names))
    return sorted(distinct, key=Decimal) if all(map(_INTEGER.fullmatch, distinct)) else distinct


def link_ends(table: Table) -> list[str]:
    """Source, target, source, target, ... down the table."""
    return [name for pair in zip(table.text("source"), table.text("target"), strict=True) for name in pair]


def graph_of_links(
    table: Table,
    meanings: Meanings,
    nodes: Sequence[str] = (),
    positions: NDArray[np.float64] | None = None,
    undirected: bool = False,
) -> Graph:
    """`nodes` may name nodes that no link touches, and `positions` has a row for each of them."""
    ends = link_ends(table)
    names = node_order([*nodes, *ends])
    _check_names(table, names)
    sources, targets = pd.Index(names).get_indexer(ends).reshape(-1, 2).T
    values = link_values(table, meanings)
    if len(loops := np.flatnonzero(sources == targets)):
        first = f"{table.place(loops[0])}, node {names[sources[loops[0]]]}"
        note(
            table.path, f"dropped {len(loops)} self-loop(s) (first: {first}); a node always has its own model"
        )
    _check_repeats(table, sources * len(names) + targets, sources != targets, values)
    if positions is not None:
        positions = positions[pd.Index(nodes).get_indexer(names)]
    graph = Graph.from_links(names, sources, targets, values, positions)
    return graph.both_ways() if undirected else graph


def _check_names(table: Table, names: list[str]) -> None:
    if not names:
        raise InputError(f"{table.path}: the graph has no nodes")
    spellings: dict[Decimal | str, str] = {}
    alike = []
    for name in names:
        if name.startswith("#"):
            raise InputError(f"{table.path}: the node name '{name}' starts with #, which marks a comment")
        if re.search(r"[\x00-\x1f]", name):
            raise InputError(f"{table.path}: the node name {name!r} holds a control character")
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = spellings.setdefault(Decimal(name) if _INTEGER.fullmatch(name) else plain, name)
        if first != name:
            alike.append(f"'{first}' and '{name}'")
    if alike:
        note(table.path, f"{alike[0]} look alike, but count as two nodes")


def _check_repeats(
    table: Table, keys: NDArray[np.int64], counted: NDArray[np.bool_], values: dict[str, NDArray[np.float64]]
) -> None:
    _, firsts, link = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[link]
    repeats = np.flatnonzero(counted & (first != np.arange(len(keys))))
    for name, column in values.items():
        for row in repeats[column[repeats] != column[first[repeats]]][:1]:
            raise table.error(row, f"repeats {table.place(first[row])} with another {name}; keep one of them")
    if len(repeats):
        note(table.path, f"merged {len(repeats)} repeated link(s) (first: {table.place(repeats[0])})")


def graph_of_positions(table: Table) -> Graph:
    """Nodes at their places, with no links yet."""
    given = table.text("node") if "node" in table else list(map(str, range(len(table))))
    for row in np.flatnonzero(pd.Index(given).duplicated())[:1]:
        raise table.error(int(row), f"node {given[row]} already has a position")
    if unused := [heading for heading in table.cells.columns if heading not in table.units]:
        note(table.path, f"not used: {', '.join(unused)}; a position list takes node, x, y and z")
    positions = np.column_stack([table.numbers(axis, -1e12, 1e12, METRES) for axis in "xyz" if axis in table])
    if given[-1].casefold() in ("total", "sum", "mean", "average"):
        raise table.error(
            len(given) - 1, f"'{given[-1]}' looks like a summary row; delete it, or rename the node"
        )
    names = node_order(given)
    _check_names(table, names)
    return Graph.from_links(names, [], [], positions=positions[pd.Index(given).get_indexer(names)])
