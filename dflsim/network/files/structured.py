"""Graphs that networkx holds. Their links' attributes pass the checks that a table's columns do."""

from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.tables import Meanings, Table
from dflsim.errors import InputError
from dflsim.network.files.links import LINK_COLUMNS, graph_of_links
from dflsim.network.graph import Graph


def graph_of_networkx(graph: nx.Graph, origin: Path | str, meanings: Meanings) -> Graph:
    names = [str(node) for node in graph]
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: two nodes are both spelt '{pd.Index(names).value_counts().index[0]}'")
    defaults = graph.graph.get("edge_default", {})
    links = [defaults | data | {"source": a, "target": b} for a, b, data in graph.edges(data=True)]
    table = attribute_table(origin, links, [f"link {a} -> {b}" for a, b in graph.edges()], meanings)
    if not graph.is_directed() and any(name.startswith("reverse") for name in table.units):
        raise InputError(
            f"{origin}: an undirected graph does not say which way is the reverse; make it directed"
        )
    return graph_of_links(
        table, names, _positions(graph), graph.graph.get("two_way", not graph.is_directed())
    )


def attribute_table(
    origin: Path | str, links: list[dict[Any, Any]], places: list[str], meanings: Meanings
) -> Table:
    rows = [{str(key): str(value) for key, value in link.items() if value is not None} for link in links]
    cells = pd.DataFrame(rows or {"source": [], "target": []}, index=places, dtype=object).fillna("")
    return Table.recognise(origin, cells, {**LINK_COLUMNS, "source": [], "target": []}, meanings)


def _positions(graph: nx.Graph) -> NDArray[np.float64] | None:
    """From `pos`, or `x` and `y`, if every node has them."""
    places = [
        data.get("pos", [data[axis] for axis in "xyz" if axis in data]) for data in graph.nodes.values()
    ]
    try:
        positions = np.array(places, float)
    except (TypeError, ValueError):
        return None
    return positions if positions.shape[1:] in ((2,), (3,)) and np.isfinite(positions).all() else None
