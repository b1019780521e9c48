"""Tells which format a graph file has, and hands it to that format's reader."""

import re
from pathlib import Path
from typing import Literal

from dflsim.config.tables import Rows, read_text
from dflsim.errors import InputError
from dflsim.network.files import bare
from dflsim.network.files.columns import ENDS, NODE, VALUES, Meanings, note
from dflsim.network.files.links import graph_of_links, graph_of_positions
from dflsim.network.files.structured import PARSERS, read_structured
from dflsim.network.files.traces import TRACE_COLUMNS, graph_of_trace
from dflsim.network.graph import Graph

Format = Literal["edges", "matrix", "positions", "trace", "graphml", "gml", "json"]

_SIGNS: dict[Format, str] = {
    "graphml": r"\A\s*<",
    "gml": r"(?m)^\s*graph\s*\[",
    # K7 starts with one line of JSON, too, but has a table below it.
    "trace": r"\A\s*\{.*\}\s*\n\s*\w",
    "json": r"\A\s*[{\[]",
}


def read_graph(
    path: Path,
    form: Format | None = None,
    meanings: Meanings | None = None,
    directed: bool = True,
    expect_positions: bool = False,
) -> Graph:
    """The graph in a file of any format, which its content tells. A position list gives nodes with no links.

    `expect_positions` settles a table with no header, where whole numbers could be links or coordinates.
    """
    text = read_text(path)
    if text.startswith(("%%MatrixMarket", "*Vertices", "*vertices")):
        raise InputError(
            f"{path}: Matrix Market and Pajek files are not read; save it as GraphML or an edge list"
        )
    form = form or next((form for form, sign in _SIGNS.items() if re.search(sign, text[:10_000])), None)
    if form is not None and form in PARSERS:
        graph = read_structured(path, text, form, meanings or {})
    elif form in (None, "edges") and bare.LINK_WITH_ATTRIBUTES.search(text[:10_000]):
        graph = bare.read_edges_with_attributes(path, text, meanings or {})
    else:
        graph = _read_rows(Rows.split(path, text), form, meanings or {}, expect_positions)
    if directed and not graph.symmetric and re.search(r"(?i)\bundirected\b|^% sym\b", text[:1000]):
        note(
            path,
            "says undirected, but links are read as written; set topology.directed to false for both ways",
        )
    return graph if directed else graph.both_ways()


def _read_rows(rows: Rows, form: str | None, meanings: Meanings, expect_positions: bool) -> Graph:
    if form == "trace" or not (form or meanings):
        table = rows.under_header(TRACE_COLUMNS, ["time", *ENDS])
        if table is not None and (form or "loss" in table or "delivery" in table):
            return graph_of_trace(table)
        if form:
            raise InputError(
                f"{rows.path}: a trace needs the columns time, source, target and delivery or loss"
            )
    if form in (None, "edges") and (table := rows.under_header(ENDS | VALUES, list(ENDS))) is not None:
        return graph_of_links(table, meanings)
    position_columns = NODE | {axis: [f"pos {axis}", f"{axis} pos"] for axis in "xyz"}
    if form in (None, "positions") and (table := rows.under_header(position_columns, ["x", "y"])) is not None:
        return graph_of_positions(table)
    match form or ("positions" if expect_positions else bare.guess_form(rows)):
        case "matrix":
            return bare.read_matrix(rows, meanings)
        case "positions":
            return bare.read_positions(rows)
        case _:
            return bare.read_edges(rows, meanings)
