"""Graphs that networkx holds or parses: GraphML, GML and node-link JSON."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.tables import Table
from dflsim.errors import InputError
from dflsim.network.files.columns import VALUES, Meanings
from dflsim.network.files.links import graph_of_links
from dflsim.network.graph import Graph

_NOT_VALUES = {"id", "key", "label", "source", "target"}


def graph_of_networkx(graph: nx.Graph, origin: Path | str, meanings: Meanings) -> Graph:
    names = [str(node) for node in graph]
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: two nodes are both spelt '{pd.Index(names).value_counts().index[0]}'")
    defaults = graph.graph.get("edge_default", {})
    links = [(str(source), str(target), defaults | data) for source, target, data in graph.edges(data=True)]
    table = attribute_table(origin, links, [f"link {source} -> {target}" for source, target, _ in links])
    return graph_of_links(table, meanings, names, _positions(graph), undirected=not graph.is_directed())


def attribute_table(
    origin: Path | str, links: list[tuple[str, str, dict[Any, Any]]], places: list[Any]
) -> Table:
    """Links with attributes as a table, so that they pass the checks that a CSV file does."""
    rows = [
        {str(key): str(value) for key, value in data.items() if key not in _NOT_VALUES and value is not None}
        for _, _, data in links
    ]
    values = Table.recognise(origin, pd.DataFrame(rows, index=places, dtype=object).fillna(""), VALUES)
    cells = values.cells.assign(source=[link[0] for link in links], target=[link[1] for link in links])
    return Table(origin, cells, {**values.units, "source": "", "target": ""})


def _positions(graph: nx.Graph) -> NDArray[np.float64] | None:
    """From `pos`, or `x` and `y`, if every node has them."""
    places = [
        data.get("pos", [data.get("x"), data.get("y"), data.get("z")][: 2 + ("z" in data)])
        for data in graph.nodes.values()
    ]
    try:
        positions = np.array(places, float)
    except (TypeError, ValueError):
        return None
    return positions if positions.shape[1:] in ((2,), (3,)) and np.isfinite(positions).all() else None


def _parse_gml(text: str) -> nx.Graph:
    # The Topology Zoo has parallel edges without declaring them, and labels that repeat.
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label="id")
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label not in (None, "")}
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _parse_graphml(text: str) -> nx.Graph:
    # Edge ids as keys would let one parallel edge overwrite another unseen.
    return nx.parse_graphml(text, force_multigraph=True, edge_key_type=lambda _: None)


def _parse_json(text: str) -> nx.Graph:
    data = json.loads(text)
    if not isinstance(data, dict) or "nodes" not in data or not data.keys() & {"links", "edges"}:
        raise ValueError("expected an object with `nodes`, and `links` or `edges`")
    graph = nx.node_link_graph({**data, "multigraph": True}, edges="links" if "links" in data else "edges")
    if len(graph) != len(data["nodes"]):
        raise ValueError("`nodes` must list, once each, the `id` of every node that the links name")
    return graph


PARSERS: dict[str, Callable[[str], nx.Graph]] = {
    "gml": _parse_gml,
    "graphml": _parse_graphml,
    "json": _parse_json,
}


def read_structured(path: Path, text: str, form: str, meanings: Meanings) -> Graph:
    try:
        graph = PARSERS[form](text)
    except KeyError as error:
        raise InputError(f"{path}: not a valid {form} graph: {error} is missing or unknown") from None
    except (
        nx.NetworkXError,
        ParseError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        RecursionError,
    ) as error:
        raise InputError(f"{path}: not a valid {form} graph: {str(error).partition(chr(10))[0]}") from None
    return graph_of_networkx(graph, path, meanings)
