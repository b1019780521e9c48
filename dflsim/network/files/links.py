"""From a table of links or positions to a graph. Every format ends up here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Table, note
from dflsim.config.tables.table import ROW_LABELS
from dflsim.config.tables.units import BITS_PER_SECOND, METRES, SECONDS, SHARE
from dflsim.network.files.names import node_names
from dflsim.network.graph import UNSTATED, Graph


def _spellings(**columns: str) -> dict[str, list[str]]:
    return {name: others.split() for name, others in columns.items()}


ENDS = _spellings(
    source="src from sender tx u node1 source_node source_id from_node FromNodeId",
    target="dst dest destination to receiver rx v node2 target_node target_id to_node ToNodeId",
)
SHARES = _spellings(
    loss="loss_rate loss_ratio loss_probability loss_prob packet_loss packet_loss_rate plr per "
    " packet_error_rate",
    delivery="pdr prr delivery_rate delivery_ratio delivery_probability packet_delivery_ratio",
)
VALUES = SHARES | _spellings(latency="delay", bandwidth="bw capacity bitrate")
NODE = _spellings(node="id name node_id mote mote_id label")
LINK_COLUMNS = VALUES | {f"reverse {name}": [] for name in VALUES} | ENDS
# Gephi has a type for each link, and the Topology Zoo has speeds for only some.
LINK_COLUMNS |= _spellings(
    type="direction",
    ignore="id key label networkx_key",
    unused="LinkSpeed LinkSpeedRaw LinkLabel LinkNote LinkType",
)
POSITION_COLUMNS = {"node": [*NODE["node"], *ROW_LABELS]} | {
    axis: [f"pos {axis}", f"{axis} pos"] for axis in "xyz"
}


def graph_of_links(
    table: Table,
    nodes: Sequence[str] = (),
    positions: NDArray[np.float64] | None = None,
    undirected: bool = False,
) -> Graph:
    """`nodes` may name nodes that no link touches, and `positions` has a row for each of them."""
    names = node_names(table, list(ENDS), nodes)
    sources, targets = (pd.Index(names).get_indexer(table.cells[end]) for end in ENDS)
    forward, reverse = _values(table, ""), _values(table, "reverse ")
    if len(loops := np.flatnonzero(sources == targets)):
        first = f"{table.place(loops[0])}, node {names[sources[loops[0]]]}"
        note(
            table.path, f"dropped {len(loops)} self-loop(s) (first: {first}); a node always has its own model"
        )
    _check_repeats(
        table, sources * len(names) + targets, sources != targets, [*forward.items(), *reverse.items()]
    )
    for name in reverse.keys() - forward.keys():
        raise table.error(0, f"there is a reverse {name}, but no {name} from source to target")
    back = np.full(len(table), undirected or bool(reverse))
    if "type" in table:
        back |= table.cells["type"].str.lower().isin(["undirected", "mutual", "both"]).to_numpy()
    values = {name: np.r_[column, reverse.get(name, column)[back]] for name, column in forward.items()}
    if positions is not None:
        positions = positions[pd.Index(nodes).get_indexer(names)]
    graph = Graph.from_links(
        names, np.r_[sources, targets[back]], np.r_[targets, sources[back]], values, positions
    )
    blank = (table.cells.filter(["bandwidth", "reverse bandwidth"]) == "").any(axis=1).to_numpy() & (
        sources != targets
    )
    if blank.any() and isinstance(table.path, Path):
        return replace(graph, blank_bandwidth=f"{table.path}, {table.place(blank.argmax())}")
    return graph


def _values(table: Table, side: str) -> dict[str, NDArray[np.float64]]:
    """Each row's loss, latency and bandwidth, as far as the table has them. A file must fill each cell."""
    loss, delivery, latency, bandwidth = (side + name for name in VALUES)
    in_file, values = isinstance(table.path, Path), {}
    losses = [table.numbers(loss, 0, 1, SHARE, np.nan)] if loss in table else []
    if delivery in table:
        # Rounding makes a delivery of 0.7 exactly the float that a loss of 0.3 is.
        losses.append(np.round(1 - table.numbers(delivery, 0, 1, SHARE, np.nan), 15))
    if losses:
        for row in np.flatnonzero(abs(losses[0] - losses[-1]) > 1e-6)[:1]:
            raise table.error(row, "loss and delivery do not add up to 1; keep one of them")
        values["loss"] = np.where(np.isnan(losses[-1]), losses[0], losses[-1])
    if latency in table:
        values["latency"] = table.numbers(latency, 0, MAX_SECONDS, SECONDS, np.nan)
    for name, column in values.items():
        blank = np.isnan(column) & (table.cells["source"] != table.cells["target"]).to_numpy()
        if in_file and blank.any():
            raise table.error(blank.argmax(), f"the {side}{name} is not stated; write 0 if there is none")
        values[name] = np.nan_to_num(column)
    if bandwidth in table:
        values["bandwidth"] = table.numbers(
            bandwidth, 1e-9, units=BITS_PER_SECOND, empty=UNSTATED["bandwidth"]
        )
    return values


def _check_repeats(
    table: Table,
    keys: NDArray[np.int64],
    counted: NDArray[np.bool_],
    values: list[tuple[str, NDArray[np.float64]]],
) -> None:
    _, firsts, link = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[link]
    repeats = np.flatnonzero(counted & (first != np.arange(len(keys))))
    for name, column in values:
        for row in repeats[column[repeats] != column[first[repeats]]][:1]:
            raise table.error(row, f"repeats {table.place(first[row])} with another {name}; keep one of them")
    if len(repeats):
        note(table.path, f"merged {len(repeats)} repeated link(s) (first: {table.place(repeats[0])})")


def graph_of_positions(table: Table) -> Graph:
    """Nodes at their places, with no links yet."""
    given = table.text("node") if "node" in table else list(map(str, range(len(table))))
    for row in np.flatnonzero(pd.Index(given).duplicated())[:1]:
        raise table.error(row, f"node {given[row]} already has a position")
    if given[-1].casefold() in ("total", "sum", "mean", "average"):
        raise table.error(-1, f"'{given[-1]}' looks like a summary row; delete it, or rename the node")
    positions = np.column_stack([table.numbers(axis, -1e12, 1e12, METRES) for axis in "xyz" if axis in table])
    names = node_names(table, ["node"]) if "node" in table else given
    return Graph.from_links(names, [], [], positions=positions[pd.Index(given).get_indexer(names)])
