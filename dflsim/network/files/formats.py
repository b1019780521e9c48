"""Hands a graph file to the reader that its extension, or the user, names."""

import re
from pathlib import Path
from typing import Literal

import networkx as nx

from dflsim.config.tables import Meanings, Rows, Table, parsed_once, read_text
from dflsim.errors import InputError
from dflsim.network.files import bare
from dflsim.network.files.links import (
    ENDS,
    LINK_COLUMNS,
    POSITION_COLUMNS,
    graph_of_links,
    graph_of_positions,
)
from dflsim.network.files.parsers import PARSERS
from dflsim.network.files.structured import graph_of_networkx
from dflsim.network.files.traces import TRACE_COLUMNS, graph_of_trace, read_delivery_trace
from dflsim.network.graph import Graph

TableFormat = Literal["edges", "matrix", "positions", "trace"]
Format = Literal[
    TableFormat, "graphml", "gml", "gexf", "json", "adjlist", "neighbours", "pajek", "matrix_market", "dot"
]

_EXTENSIONS = {f".{form}": form for form in ("graphml", "gml", "gexf", "json", "adjlist", "pajek", "dot")}
_EXTENSIONS |= {
    ".adj": "neighbours",
    ".net": "pajek",
    ".mtx": "matrix_market",
    ".gv": "dot",
    ".k7": "trace",
    ".xml": "graphml",
}
_CONTACTS = "contacts, which `topology: {kind: contacts}` reads"
_MOVEMENTS = "movements, which `topology: {kind: mobile, mobility: {kind: trace}}` reads"
_NO_GRAPHS = {r"(?m)^\s*[\d.]+\s+CONN\s": _CONTACTS, r"\$node_\(|<fcd-export": _MOVEMENTS}


@parsed_once
def read_graph(
    path: Path,
    form: str | None = None,
    meanings: Meanings | None = None,
    directed: bool | None = None,
    expect_positions: bool = False,
) -> Graph:
    """The graph in a file. A position list gives nodes with no links.

    `directed` is None where the user has not said. `expect_positions` settles a table with no header.
    """
    text, meanings = read_text(path), meanings or {}
    top = text[:20_000]
    for sign, content in _NO_GRAPHS.items():
        if re.search(sign, top):
            raise InputError(f"{path}: holds no static graph but {content}")
    form = form or _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if form in (None, "edges") and re.search(r"(?m)^[^#{\n]+[ \t,;]\{.*\}\s*$", top):
        form = "edgelist"
    if form in PARSERS:
        parsed = _parse(path, text, form)
        graph, doubt = graph_of_networkx(parsed, path, meanings), parsed.graph.get("could_be_undirected")
    else:
        graph = _read_table(Rows.split(path, text), form, meanings, expect_positions)
        doubt = re.search(r"(?im)^[#%].*\bundirected\b|^% sym\b", top)
    if doubt and directed is None and not graph.symmetric:
        raise InputError(
            f"{path}: seems undirected; set topology.directed to false for both ways, or to true"
        )
    return graph.both_ways() if directed is False else graph


def _parse(path: Path, text: str, form: str) -> nx.Graph:
    try:
        return PARSERS[form](text)
    except KeyError as error:
        raise InputError(f"{path}: not a valid {form} graph: {error} is missing or unknown") from None
    except Exception as error:  # The libraries raise errors of every kind on a malformed file.
        cause = str(error).partition("\n")[0] or "it ends too soon"
        raise InputError(f"{path}: not a valid {form} graph: {cause}") from None


def _read_table(rows: Rows, form: str | None, meanings: Meanings, expect_positions: bool) -> Graph:
    any_column = TRACE_COLUMNS | POSITION_COLUMNS | {"start": ["begin"], "end": ["stop"]} | LINK_COLUMNS

    def has(*required: str) -> bool:
        return form is None and rows.header(any_column, required, meanings) is not None

    if form == "trace" or has("time", *ENDS, "loss") or has("time", *ENDS, "delivery"):
        return graph_of_trace(read_delivery_trace(rows.path, meanings))
    if has("time", *ENDS) or has("start", "end", *ENDS) or has("time", "x", "y"):
        content = _MOVEMENTS if has("x", "y") else _CONTACTS
        raise InputError(f"{rows.path}: seems to hold {content}; or ignore its times in `columns`")
    if form == "edges" or has(*ENDS):
        if (cells := rows.under_header(LINK_COLUMNS, list(ENDS), meanings)) is not None:
            return graph_of_links(Table.recognise(rows.path, cells, LINK_COLUMNS, meanings))
    elif (form == "positions" or has("x", "y")) and (
        cells := rows.under_header(POSITION_COLUMNS, ["x", "y"], meanings)
    ) is not None:
        return graph_of_positions(Table.recognise(rows.path, cells, POSITION_COLUMNS, meanings))
    match form or ("positions" if expect_positions else bare.form_of(rows, meanings)):
        case "matrix":
            return bare.read_matrix(rows, meanings)
        case "positions":
            return bare.read_positions(rows, meanings)
        case _:
            return bare.read_edges(rows, meanings, stated=form is not None)
