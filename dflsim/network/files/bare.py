"""Tables with no header: edge lists, adjacency matrices and position lists."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dflsim.config.tables import Meanings, Rows, note
from dflsim.config.tables.table import match_heading
from dflsim.config.tables.units import is_number, split_unit
from dflsim.errors import InputError
from dflsim.network.files.links import ENDS, VALUES, graph_of_links
from dflsim.network.files.names import numbered_nodes
from dflsim.network.graph import Graph


def form_of(rows: Rows, meanings: Meanings) -> str:
    """The one of edges, matrix and positions that the rows can be. Positions cannot run without a range."""
    count, width = rows.cells.shape
    plain = [cell.replace(",", ".").replace("%", "e-2") for cell in rows.cells.flat]
    numbers = pd.to_numeric(plain, errors="coerce").reshape(count, width)
    shares, hollow = ((numbers >= 0) & (numbers <= 1)).all(), not numbers.diagonal().any()
    if _matrix_labels(rows) or (count == width > 1 and (shares or (hollow and width > 3))):
        return "matrix"
    if count == width > 2 and (hollow or width > 3):
        raise InputError(f"{rows.path}: could be a matrix or a list; add a header, or set topology.format")
    if meanings or width < 2 or not rows.cells[0, -1]:
        return "edges"
    firsts, seconds = set(rows.cells[:, 0]), set(rows.cells[:, 1])
    has_ids = len(firsts) == count and 2 * len(seconds - firsts) > max(2, len(seconds))
    if not np.isnan(numbers[:, 1:]).any() and (has_ids if width > 2 else (numbers % 1 > 0).any()):
        return "positions"
    if (numbers[:, 2:] != 1).any():
        raise InputError(
            f"{rows.path}: with no header, the third column could be loss, delivery or something else; say "
            "which, as in `columns: {weight: delivery}` (or ignore). Positions need topology.range, a matrix "
            "or neighbours topology.format, and contacts (t i j) `topology: {kind: contacts}`"
        )
    return "edges"


def read_edges(rows: Rows, meanings: Meanings, stated: bool) -> Graph:
    """`source target`, then perhaps a `weight`; all perhaps under a node count. `stated` is by the user."""
    top, rest = rows.row(0), rows[1:]
    counted = len(top) == 1 and top[0].isdecimal() and len(top[0]) < 20
    body = rest if counted else rows
    width, widths = max(2, len(rows.row(-1))), (body.cells != "").sum(axis=1)
    for at in np.flatnonzero(widths != width)[:1]:
        fix = "add a header that names source and target, start a title with #, or set topology.format"
        raise body.error(at, f"has {widths[at]} value(s) where a link needs {width}; {fix}")
    named = set(rest.cells[:, :2].flat)
    if named and not stated and (doubt := _other_reading(top, named, len(rest.lines), rows.path.name)):
        raise rows.error(0, f"{top[:8]} {doubt}; if the lines are links, set topology.format to edges")
    nodes: list[str] = []
    if counted and named and int(top[0]) != len(named):
        numberings = (numbered_nodes(rows.path, int(top[0]), first) for first in (0, 1))
        if not (nodes := next(filter(named.issubset, numberings), [])):
            raise rows.error(0, f"counts {top[0]} nodes, which does not fit the {len(named)} in the links")
        note(rows.path, f"counts {top[0]} nodes, of which {len(nodes) - len(named)} have no link")
    return graph_of_links(rows.path, body.frame([*ENDS, "weight", *[""] * width][:width]), meanings, nodes)


def _other_reading(top: list[str], named: set[str], lines_below: int, file_name: str) -> str:
    if top == [str(lines_below)] and ".edges" not in file_name:
        return "could head a line of neighbours for each node (format neighbours)"
    if top[1:2] == [str(lines_below)] and top[0].isdecimal() and float(top[0]) >= len(named):
        return "could count the nodes and the links (then start the line with #)"
    if not named & {*top[:2]} and not all(map(is_number, top[:2])):
        return "looks like a header, but does not name the columns source and target"
    return ""


def _matrix_labels(rows: Rows) -> list[str]:
    """The node names above a matrix, with or without a corner cell and names down its side."""
    top, body = rows.row(0), rows.cells[1:]
    labels = top[-len(body) :]
    if len(body) < 2 or len(top) - len(body) not in (0, 1) or len(set(labels)) != len(body):
        return []
    if sorted(body[:, 0]) == sorted(labels):
        return labels if len(body) > 2 or not top[0] or match_heading(top[0], VALUES, {})[0] else []
    square = body.shape == (len(top),) * 2 and all(map(is_number, {*body.flat}))
    return labels if square and len(body) > (3 if any(map(is_number, top)) else 2) else []


def read_matrix(rows: Rows, meanings: Meanings) -> Graph:
    """Row i, column j is the link from i to j, and 0 or nothing is no link. The corner heads the entries."""
    labels = _matrix_labels(rows)
    body, heading = (rows[1:], "".join(rows.row(0)[: -len(labels)])) if labels else (rows, "")
    sources = names = labels or list(map(str, range(len(body.lines))))
    if labels and sorted(body.cells[:, 0]) == sorted(labels):
        sources, body = body.cells[:, 0].tolist(), replace(body, cells=body.cells[:, 1:])
    elif body.cells.shape[1] != len(names):
        raise InputError(f"{rows.path}: a matrix needs as many columns as rows, and the same names on both")
    entries = pd.Series(body.frame(names).to_numpy().ravel(), dtype="string[pyarrow]")
    entries = entries[~entries.str.fullmatch(r"[-0.,]*([eE][-+]?\d+|%)?")]
    row, column = np.divmod(entries.index, len(names))
    for entry in entries.unique():
        if not is_number(entry, any_unit=True) or "inf" in entry.lower():
            cause = f"the entry '{entry}' is not a finite number; write 0 where there is no link"
            raise body.error(row[(entries == entry).argmax()], cause)
    if "weight" in meanings or not match_heading(heading, VALUES, {})[0]:
        heading = f"weight ({unit})" if (unit := split_unit(f"weight {heading}")[1]) else "weight"
    if match_heading(heading, VALUES, meanings)[0] == "loss":
        note(rows.path, "an entry of 0 means no link, not a link with no loss")
    links = {"source": np.array(sources)[row], "target": np.array(names)[column], heading: entries.tolist()}
    return graph_of_links(rows.path, pd.DataFrame(links, body.lines[row], dtype=object), meanings, names)
