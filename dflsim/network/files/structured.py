"""Graphs that networkx holds. Their links' attributes pass the checks that a table's columns do."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from dflsim.config.tables import Meanings
from dflsim.errors import InputError
from dflsim.network.files.links import ENDS, graph_of_links
from dflsim.network.graph import Graph


def graph_of_networkx(given: nx.Graph, origin: Path | str, meanings: Meanings) -> Graph:
    names = [str(node) for node in given]
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: two nodes are both spelt '{pd.Series(names).mode()[0]}'")
    defaults = given.graph.get("edge_default", {})
    links = [defaults | data | {"source": a, "target": b} for a, b, data in given.edges(data=True)]
    rows = [{str(key): str(value) for key, value in link.items() if value is not None} for link in links]
    labels = [f"link {a} -> {b}" for a, b in given.edges()]
    cells = pd.DataFrame(rows or dict.fromkeys(ENDS, ()), labels, dtype=object).fillna("")
    if not given.is_directed() and any("reverse" in name.lower() for name in [*cells, *meanings.values()]):
        raise InputError(f"{origin}: an undirected graph has no reverse direction; make it directed")
    two_way = given.graph.get("two_way", not given.is_directed())
    graph = graph_of_links(origin, cells, meanings, names, two_way)
    # Positions count only if every node has them, as `pos` or as `x` and `y`.
    places = [node.get("pos", [node[key] for key in "xyz" if key in node]) for node in given.nodes.values()]
    try:
        positions = np.array(places, float)
    except TypeError, ValueError:
        return graph
    usable = positions.shape[1:] in ((2,), (3,)) and np.isfinite(positions).all()
    return graph.at(names, positions) if usable else graph
