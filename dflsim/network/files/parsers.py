"""The graph formats that are not tables, each parsed into a networkx graph."""

import ast
import contextlib
import io
import json
import re
import warnings
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args
from xml.etree import ElementTree

import networkx as nx
import pydot
import scipy

from dflsim.errors import InputError
from dflsim.network.files.names import numbered_nodes

Format = Literal["graphml", "gml", "gexf", "json", "adjlist", "neighbours", "pajek", "matrix_market", "dot"]
MAX_DOT_CHARACTERS = 500_000
_LINK_WITH_ATTRIBUTES = re.compile(r"(\(.*?\)|[^\s,;{]+)[ \t,;]+(\(.*?\)|[^\s,;{]+)[ \t,;]+(\{.*\})")
_DOT_DRAWING = re.compile(r"arrow|font|label|head|tail|pen|color|style|len$|minlen|pos$|lp$|constraint|dir$")


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] not in "#%"]


def _labelled(graph: nx.Graph) -> nx.Graph:
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label not in (None, "")}
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _gml(text: str) -> nx.Graph:
    # The Topology Zoo has parallel edges without declaring them, and labels that repeat.
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    return _labelled(nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label="id"))


def _graphml(text: str) -> nx.Graph:
    root = ElementTree.fromstring(text)
    for key in root.iterfind("{*}key"):
        # networkx drops the default of a key that is for all elements.
        key.set("for", key.get("for", "all").replace("all", "edge"))
    # Edge ids as keys would let one parallel edge overwrite another unseen.
    return nx.parse_graphml(ElementTree.tostring(root), force_multigraph=True, edge_key_type=lambda _: None)


def _json(text: str) -> nx.Graph:
    data = json.loads(text)
    if not isinstance(data, dict) or "nodes" not in data or not data.keys() & {"links", "edges"}:
        raise ValueError("expected an object with `nodes`, and `links` or `edges`")
    # The graph is built directed, so that it keeps which end of a link is the source.
    graph = nx.MultiDiGraph(two_way=not data.get("directed"))
    graph.add_nodes_from((str(node.get("id", at)), node) for at, node in enumerate(data["nodes"]))
    if len(graph) != len(data["nodes"]):
        raise ValueError("two of `nodes` have one `id`")
    for link in data["links" if "links" in data else "edges"]:
        ends = str(link["source"]), str(link["target"])
        if unknown := [end for end in ends if end not in graph]:
            raise ValueError(f"a link names '{unknown[0]}', but `nodes` must list the `id` of every node")
        graph.add_edges_from([(*ends, link.pop("properties", {}) | link)])
    return graph


def _pajek(text: str) -> nx.Graph:
    vertices, *sections = re.split(r"(?im)^(?=\*(?!network))", "\n".join(_lines(text)))[1:]
    head, *listed = vertices.splitlines()
    listed = listed or [f"{node} {node}" for node in numbered_nodes("*Vertices", int(head.split()[1]), 1)]
    graph = nx.MultiDiGraph()
    # networkx takes all sections to be of the first one's kind, so each is parsed alone.
    for section in sections or ["*arcs"]:
        if section.split()[0].lower() not in ("*arcs", "*edges"):
            raise ValueError(f"{section.split()[0]} is not read; save the links as *Arcs or *Edges")
        part = nx.parse_pajek([f"*vertices {head.split()[1]}", *listed, *section.splitlines()])
        if len(part) != len(listed):
            raise ValueError("*Vertices must list each node once, with a label of its own")
        graph.add_nodes_from(list(part))
        graph.add_edges_from(part.to_directed().edges(data=True))
    return graph


def _matrix_market(text: str) -> nx.Graph:
    text = "".join(f"{line.strip()}\n" for line in text.splitlines())
    rows, columns, entries, *_ = scipy.io.mminfo(io.StringIO(text))
    if rows != columns or entries > len(text):
        raise ValueError(f"expected a whole square matrix, not {entries} entries in {rows} by {columns}")
    names = dict(enumerate(numbered_nodes("the matrix", rows, 1)))
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.StringIO(text), spmatrix=False))
    return nx.relabel_nodes(nx.from_scipy_sparse_array(matrix, create_using=nx.MultiDiGraph), names)


def _dot(text: str) -> nx.Graph:
    if len(text) > MAX_DOT_CHARACTERS:
        raise ValueError(f"it is past the limit of {MAX_DOT_CHARACTERS:,} characters; save it as GraphML")
    with contextlib.redirect_stdout(io.StringIO()) as complaint, warnings.catch_warnings(action="ignore"):
        found = pydot.graph_from_dot_data(text) or []
    if len(found) != 1:
        raise ValueError(complaint.getvalue().strip().rpartition("\n")[2] or "expected one graph")
    graph = nx.MultiDiGraph(two_way=found[0].get_type() == "graph")
    _add_dot(graph, found[0], {})
    return graph


def _add_dot(graph: nx.Graph, part: Any, defaults: dict[str, str]) -> list[str]:
    """Adds a node, or the statements of a (sub)graph, and gives the nodes in it. networkx skips subgraphs."""
    if isinstance(part, str):
        graph.add_node(name := part.split('"')[1] if part.startswith('"') else part.partition(":")[0])
        return [name]
    part = pydot.Subgraph(obj_dict=part) if isinstance(part, dict) else part
    nodes, items = [], [*part.get_nodes(), *part.get_edges(), *part.get_subgraphs()]
    for item in sorted(items, key=lambda item: item.get_sequence()):
        data = defaults | {key: str(value).strip('"') for key, value in item.get_attributes().items()}
        if isinstance(item, pydot.Edge):
            ends = [_add_dot(graph, end, defaults) for end in (item.get_source(), item.get_destination())]
            values = {key: data[key] for key in data if not _DOT_DRAWING.match(key)}
            values |= {"type": "both"} if data.get("dir") in ("both", "none") else {}
            graph.add_edges_from((*pair, values) for pair in product(*ends))
            nodes += ends[0] + ends[1]
        elif item.get_name() == "edge":
            defaults = data
        elif item.get_name() not in ("node", "graph"):
            nodes += _add_dot(graph, item if isinstance(item, pydot.Graph) else item.get_name(), defaults)
    return nodes


def _neighbours(text: str) -> nx.Graph:
    count, *lines = text.lstrip().splitlines() or [""]
    names = numbered_nodes("line 1", int(count), 0) if count.strip().isdecimal() else []
    if len(lines) < len(names) or "".join(lines[len(names) :]).strip():
        raise ValueError("expected a node count, then a line for each node; topology.format names others")
    graph = nx.MultiDiGraph(dict(zip(names, map(str.split, lines), strict=False)))
    if len(graph) != len(names):
        raise ValueError(f"the neighbours must be numbers from 0 to {len(names) - 1}")
    return graph


def _adjlist(text: str) -> nx.Graph:
    graph = nx.parse_adjlist(_lines(text), create_using=nx.MultiDiGraph)
    line = {line.split()[0]: at for at, line in enumerate(_lines(text))}
    # networkx writes each edge of an undirected graph once, on the line of its earlier node.
    graph.graph["could_be_undirected"] = all(line[a] <= line.get(b, len(line)) for a, b in graph.edges())
    return graph


def _edgelist(text: str) -> nx.Graph:
    """What networkx.write_edgelist writes. Its reader fails on numpy's numbers and on names like (0, 1)."""
    links = []
    for line in _lines(re.sub(r"\bnp\.\w+(?=\()", "", text)):
        if not (parts := _LINK_WITH_ATTRIBUTES.fullmatch(line)):
            raise ValueError(f"expected lines like `a b {{'loss': 0.1}}`, not `{line[:60]}`")
        links.append((parts[1], parts[2], dict(ast.literal_eval(parts[3]))))
    return nx.MultiDiGraph(links)


PARSERS = {"gml": _gml, "graphml": _graphml, "json": _json, "pajek": _pajek, "matrix_market": _matrix_market}
PARSERS |= {"dot": _dot, "neighbours": _neighbours, "adjlist": _adjlist, "edgelist": _edgelist}
PARSERS["gexf"] = lambda text: _labelled(nx.read_gexf(io.StringIO(text)))
_EXTENSIONS = {"xml": "graphml", "adj": "neighbours", "net": "pajek", "mtx": "matrix_market", "gv": "dot"}


def format_by_extension(path: Path) -> str | None:
    """None is for a table, whose header tells the rest."""
    extension = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    return extension if extension in get_args(Format) else _EXTENSIONS.get(extension)


def parse(path: Path, text: str, form: str) -> nx.Graph:
    try:
        return PARSERS[form](text)
    except Exception as error:  # The libraries raise errors of every kind on a malformed file.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path}: not a valid {form} graph: {cause or 'it ends too soon'}") from None
