"""Hands a graph file to the reader that its extension, or the user, names."""

import re
from pathlib import Path
from typing import Literal

from dflsim.config.tables import Meanings, Rows, parsed_once, read_text
from dflsim.errors import InputError
from dflsim.network.files import bare, links, parsers
from dflsim.network.files.structured import graph_of_networkx
from dflsim.network.files.traces import TRACE_COLUMNS, graph_of_trace
from dflsim.network.graph import Graph

Format = Literal["edges", "matrix", "positions", "trace", parsers.Format]

_ANY_COLUMN = TRACE_COLUMNS | links.POSITION_COLUMNS | links.LINK_COLUMNS | {"start": [], "end": ["stop"]}
_CONTACTS = "contacts, which `topology: {kind: contacts}` reads"
_MOVEMENTS = "movements, which `topology: {kind: mobile, mobility: {kind: trace}}` reads"


@parsed_once
def read_graph(
    path: Path, form: str | None = None, meanings: Meanings | None = None, directed: bool | None = None
) -> Graph:
    """The graph in a file. `directed` is None where the user has not said. Positions come with no links."""
    text, meanings = read_text(path), meanings or {}
    top = text[:20_000]
    if sign := re.search(r"(?m)^ *[\d.]+\s+(CONN)\s|\$node_\(|<fcd-export", top):
        raise InputError(f"{path}: holds no static graph but {_CONTACTS if sign[1] else _MOVEMENTS}")
    form = form or parsers.format_by_extension(path)
    if form in (None, "edges") and re.search(r"(?m)^[^#{\n]+[ \t,;]\{.*\}\s*$", top):
        form = "edgelist"
    if form in parsers.PARSERS:
        parsed = parsers.parse(path, text, form)
        graph, doubt = graph_of_networkx(parsed, path, meanings), parsed.graph.get("could_be_undirected")
    else:
        graph = _read_table(Rows.split(path, text), form, meanings)
        doubt = re.search(r"(?im)^[#%].*\bundirected\b|^% sym\b", top)
    if doubt and directed is None and not graph.symmetric:
        raise InputError(f"{path}: seems undirected; set topology.directed to false for both ways, or true")
    return graph.both_ways() if directed is False else graph


def _read_table(rows: Rows, form: str | None, meanings: Meanings) -> Graph:
    def has(*required: str) -> bool:
        return rows.header(_ANY_COLUMN, required, meanings) is not None

    path, ends = rows.path, list(links.ENDS)
    if form == "trace" or (not form and (has("time", *ends, "loss") or has("time", *ends, "delivery"))):
        return graph_of_trace(path, meanings)
    if has("time", *ends) or has("start", "end", *ends) or has("time", "x", "y"):
        content = _CONTACTS if has(*ends) else _MOVEMENTS
        raise InputError(f"{path}: seems to hold {content}; if not, ignore its times in `columns`")
    if has(*ends):
        return links.graph_of_links(path, rows.under(_ANY_COLUMN, ends, meanings), meanings, [])
    if form in (None, "positions") and has("x", "y"):
        return links.graph_of_positions(path, rows.under(_ANY_COLUMN, ["x", "y"], meanings), meanings)
    match form or bare.form_of(rows, meanings), rows.cells.shape[1]:
        case "matrix", _:
            return bare.read_matrix(rows, meanings)
        case "positions", width:
            header = ["x", "y"] if width == 2 else ["node", "x", "y", "z"][: max(width, 3)]
            return links.graph_of_positions(path, rows.frame(header), meanings)
    return bare.read_edges(rows, meanings, stated=form is not None)
