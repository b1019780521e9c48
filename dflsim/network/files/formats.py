"""Hands a graph file to the reader that its extension, or the user, names."""

import re
from pathlib import Path
from typing import Any, Literal

from dflsim.config.tables import Meanings, Rows, parsed_once, read_text
from dflsim.errors import InputError
from dflsim.network.files import bare, links, parsers
from dflsim.network.files.contacts import CONTACT_COLUMNS, ONE_EVENT, are_sightings
from dflsim.network.files.movements import MOVEMENT_COLUMNS, NS2_OR_SUMO
from dflsim.network.files.structured import graph_of_networkx
from dflsim.network.files.traces import TRACE_COLUMNS, graph_of_trace
from dflsim.network.graph import Graph

Format = Literal["edges", "matrix", "positions", "trace", parsers.Format]

_ANY_COLUMN = TRACE_COLUMNS | links.POSITION_COLUMNS | links.LINK_COLUMNS
_CONTACTS = "contacts, which `topology: {kind: contacts}` reads"
_MOVEMENTS = "movements, which `topology: {kind: mobile, mobility: {kind: trace}}` reads"


class HoldsContacts(InputError):
    """A file that was taken for a graph is a trace of contacts."""


class HoldsMovements(InputError):
    """A file that was taken for a graph is a trace of moving nodes."""


def with_file_kind(value: Any, kind: str) -> dict[str, Any] | None:
    """The settings that a bare path, or a mapping with a path and no kind, stands for."""
    # A colon past a drive letter marks a plug-in, file.py:Name.
    if isinstance(value, Path) or (isinstance(value, str) and {*"./"} & {*value} and ":" not in value[2:]):
        return {"kind": kind, "path": value}
    if isinstance(value, dict) and "kind" not in value and "path" in value:
        return {"kind": kind, **value}
    return None


@parsed_once
def read_graph(
    path: Path, form: str | None = None, meanings: Meanings | None = None, directed: bool | None = None
) -> Graph:
    """The graph in a file. `directed` is None where the user has not said. Positions come with no links."""
    text, meanings = read_text(path), meanings or {}
    top = text[:20_000]
    if ONE_EVENT.search(top):
        raise HoldsContacts(f"{path}: holds no static graph but {_CONTACTS}")
    if NS2_OR_SUMO.search(top):
        raise HoldsMovements(f"{path}: holds no static graph but {_MOVEMENTS}")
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
    otherwise = "if not, ignore its times in `columns`"
    if any(rows.header(_ANY_COLUMN | CONTACT_COLUMNS, [time, *ends], meanings) for time in ("time", "start")):
        raise HoldsContacts(f"{path}: seems to hold {_CONTACTS}; {otherwise}")
    if rows.header(_ANY_COLUMN | MOVEMENT_COLUMNS, ["time", "x", "y"], meanings):
        raise HoldsMovements(f"{path}: seems to hold {_MOVEMENTS}; {otherwise}")
    if not form and not meanings and are_sightings(rows):
        raise HoldsContacts(f"{path}: seems to hold t i j: {_CONTACTS}; if not, add a header")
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
