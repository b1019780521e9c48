"""From a table of links or positions to a graph. Every format ends up here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings, Table, note
from dflsim.config.tables.table import ROW_LABELS, Floats, spellings
from dflsim.config.tables.units import BITS_PER_SECOND, METRES, SECONDS, SHARE
from dflsim.network.files.names import node_names
from dflsim.network.graph import Graph

ENDS = spellings(source="src from sender tx u node1 source_node source_id from_node FromNodeId")
ENDS |= spellings(target="dst dest destination to receiver rx v node2 target_node target_id to_node ToNodeId")
SHARES = spellings(
    loss="loss_rate loss_ratio loss_probability loss_prob packet_loss packet_loss_rate plr per",
    delivery="pdr prr delivery_rate delivery_ratio delivery_probability packet_delivery_ratio",
)
VALUES = SHARES | spellings(latency="delay", bandwidth="bw capacity bitrate")
NODE = spellings(node="id name node_id mote mote_id label")
LINK_COLUMNS = VALUES | spellings(**{f"reverse {name}": "" for name in VALUES}) | ENDS
LINK_COLUMNS |= spellings(type="direction", directed="", ignore="id key label networkx_key")
# The Topology Zoo gives the speed of only some links, in several forms.
LINK_COLUMNS |= spellings(unused="LinkSpeed LinkSpeedRaw LinkLabel LinkNote LinkType")
POSITION_COLUMNS = spellings(x="pos_x x_pos", y="pos_y y_pos", z="pos_z z_pos")
POSITION_COLUMNS["node"] = [*NODE["node"], *ROW_LABELS]
_BOTH_WAYS = spellings(type="undirected mutual both", directed="false no 0")


def graph_of_links(
    origin: Path | str, cells: pd.DataFrame, meanings: Meanings, nodes: Sequence[str], two_way: bool = False
) -> Graph:
    """`nodes` are those that the file declares, which may be none, or more than its links touch."""
    table = Table.recognise(origin, cells, LINK_COLUMNS, meanings)
    names = node_names(table, list(ENDS), nodes)
    if (loops := (table.cells["source"] == table.cells["target"]).to_numpy()).any():
        note(origin, f"dropped {loops.sum()} self-loop(s) (first: {table.place(loops.argmax())})")
        table = replace(table, cells=table.cells[~loops])
    sources, targets = (pd.Index(names).get_indexer(table.cells[end]) for end in ENDS)
    forward, reverse = _values(table, ""), _values(table, "reverse ")
    _check_repeats(table, sources * len(names) + targets, [*forward.items(), *reverse.items()])
    for name in reverse.keys() - forward.keys():
        raise table.error(0, f"there is a reverse {name}, but no {name} from source to target")
    back = np.full(len(table), two_way or bool(reverse))
    for column in _BOTH_WAYS.keys() & table.units.keys():
        back |= table.cells[column].str.lower().isin(_BOTH_WAYS[column]).to_numpy()
    values = {name: np.r_[column, reverse.get(name, column)[back]] for name, column in forward.items()}
    graph = Graph.from_links(names, np.r_[sources, targets[back]], np.r_[targets, sources[back]], values)
    blank = (table.cells.filter(["bandwidth", "reverse bandwidth"]) == "").any(axis=1)
    if blank.any() and isinstance(origin, Path):
        return replace(graph, blank_bandwidth=f"{origin}, {table.place(blank.argmax())}")
    return graph


def _values(table: Table, side: str) -> dict[str, Floats]:
    """Each row's loss, latency and bandwidth, as far as the table has them. A file must fill each cell."""
    loss, delivery, latency, bandwidth = (side + name for name in VALUES)
    values = {"loss": table.numbers(loss, SHARE, 0, 1, np.nan)} if loss in table else {}
    if delivery in table:
        # Rounding makes a delivery of 0.7 exactly the float that a loss of 0.3 is.
        lost = np.round(1 - table.numbers(delivery, SHARE, 0, 1, np.nan), 15)
        for row in np.flatnonzero(abs(values.setdefault("loss", lost) - lost) > 1e-6)[:1]:
            raise table.error(row, "loss and delivery do not add up to 1; keep one of them")
        values["loss"] = np.where(np.isnan(lost), values["loss"], lost)
    if latency in table:
        values["latency"] = table.numbers(latency, SECONDS, 0, MAX_SECONDS, np.nan)
    for name, column in values.items():
        if (blank := np.isnan(column)).any() and isinstance(table.path, Path):
            raise table.error(blank.argmax(), f"the {side}{name} is not stated; write 0 if there is none")
        column[blank] = 0
    if bandwidth in table:
        values["bandwidth"] = table.numbers(bandwidth, BITS_PER_SECOND, 1e-9, np.inf, empty=np.inf)
    return values


def _check_repeats(table: Table, keys: np.ndarray, values: list[tuple[str, Floats]]) -> None:
    _, firsts, link = np.unique(keys, return_index=True, return_inverse=True)
    first = firsts[link]
    for name, column in values:
        for row in np.flatnonzero(column != column[first])[:1]:
            raise table.error(row, f"repeats {table.place(first[row])} with another {name}; keep one of them")
    if len(repeats := np.flatnonzero(first != np.arange(len(keys)))):
        note(table.path, f"merged {len(repeats)} repeated link(s) (first: {table.place(repeats.item(0))})")


def graph_of_positions(path: Path, cells: pd.DataFrame, meanings: Meanings) -> Graph:
    """Nodes at their places, with no links yet."""
    table = Table.recognise(path, cells, POSITION_COLUMNS, meanings)
    given = table.text("node") if "node" in table else list(map(str, range(len(table))))
    for row in np.flatnonzero(pd.Index(given).duplicated())[:1]:
        raise table.error(row, f"node {given[row]} already has a position")
    if given[-1].casefold() in ("total", "sum", "mean", "average"):
        raise table.error(-1, f"'{given[-1]}' looks like a summary row; delete it, or rename the node")
    positions = np.column_stack([table.numbers(axis, METRES, -1e12, 1e12) for axis in "xyz" if axis in table])
    names = node_names(table, ["node"]) if "node" in table else given
    return Graph.from_links(names, [], []).at(given, positions)
