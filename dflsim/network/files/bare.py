"""Tables with no header: edge lists, adjacency matrices and position lists."""

import ast
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.tables import Rows, Table
from dflsim.config.tables.table import is_number
from dflsim.errors import InputError
from dflsim.network.files.columns import ENDS, Meanings, note
from dflsim.network.files.links import graph_of_links, graph_of_positions, link_ends
from dflsim.network.files.structured import attribute_table
from dflsim.network.graph import Graph

MAX_COUNTED_NODES = 1_000_000
LINK_WITH_ATTRIBUTES = re.compile(r"^([^\s,;#{]+)[ \t,;]+([^\s,;{]+)[ \t,;]+(\{.*\})\s*$", re.MULTILINE)
"""A line of networkx.write_edgelist."""


def guess_form(rows: Rows) -> str:
    """Which of edges, matrix and positions the rows are. A wrong 'positions' cannot run without a range."""
    cells = list(rows.data.values())
    width = len(cells[-1])
    if _matrix_labels(cells):
        return "matrix"
    words = {cell for cell in {cell for row in cells for cell in row} if not is_number(cell)}
    if any(len(row) != width or words.intersection(row[1:]) for row in cells):
        # A square with a stray word or gap is a matrix, whose reader will name the cell.
        return "matrix" if len(cells) == max(map(len, cells)) > 3 and len(words) < 2 else "edges"
    firsts, seconds = ({row[at] for row in cells if len(row) > at} for at in (0, 1))
    if len(cells) == width > 1 and all(map(is_number, firsts)):
        entries = _numbers(cells)
        if ((entries >= 0) & (entries <= 1)).all() or (width > 3 and not entries.diagonal().any()):
            return "matrix"
        if width > 3 or (width == 3 and not entries.diagonal().any()):
            raise InputError(
                f"{rows.path}: could be a matrix or a list; add a header, or set topology.format"
            )
    if width == 2 and all(map(is_number, firsts)) and (_numbers(cells) % 1).any():
        return "positions"
    if width in (3, 4) and len(firsts) == len(cells) and 2 * len(seconds - firsts) > max(2, len(seconds)):
        return "positions"
    return "edges"


def _numbers(cells: list[list[str]]) -> NDArray[np.float64]:
    plain = [[cell.replace(",", ".").replace("%", "e-2") for cell in row] for row in cells]
    return pd.DataFrame(plain).apply(pd.to_numeric, errors="coerce").to_numpy(float)


def read_positions(rows: Rows) -> Graph:
    width = max(map(len, rows.data.values()))
    header = ["x", "y"] if width == 2 else ["node", "x", "y", "z"][: max(width, 3)]
    return graph_of_positions(Table(rows.path, rows.frame(header), dict.fromkeys(header, "")))


def read_edges(rows: Rows, meanings: Meanings) -> Graph:
    """`source target`, then perhaps a value, which is called `weight`; all perhaps under a node count."""
    (top_line, top), *rest = rows.data.items()
    counted = len(top) == 1 and top[0].isdecimal() and len(top[0]) < 20
    body = dict(rest) if counted else rows.data
    if not body:
        raise InputError(f"{rows.path}: there are no links under the node count")
    width = len(next(reversed(body.values())))
    for line, cells in body.items():
        if len(cells) != width or width < 2:
            raise InputError(
                f"{rows.path}, line {line}: has {len(cells)} value(s) where a link needs {max(2, width)}; "
                "give the file a header that names source and target, or start a title with #"
            )
    header = [*ENDS, "weight", *(f"column {at + 1}" for at in range(3, width))][:width]
    table = Table(rows.path, Rows(rows.path, body, {}).frame(header), dict.fromkeys(ENDS, ""))
    ends = link_ends(table)
    if not counted and _is_header(top, rest, ends):
        raise InputError(
            f"{rows.path}, line {top_line}: {top[:8]} looks like a header, but does not name the columns "
            "source and target; if it is a link, put that header above it"
        )
    nodes = _counted_nodes(rows.path, int(top[0]), set(ends)) if counted else []
    return graph_of_links(table, meanings, nodes)


def _is_header(top: list[str], rest: list[tuple[int, list[str]]], ends: list[str]) -> bool:
    """Whether the first row is words above numbers, or two names that no other link has."""
    others = set(ends[2:])
    if not rest or others & set(top[:2]):
        return False
    return not all(map(is_number, top[:2])) or top[1] == str(len(rest))


def _counted_nodes(path: Path, count: int, named: set[str]) -> list[str]:
    """All nodes under a node count, with those that no link touches."""
    if len(named) == count:
        return []
    if count > MAX_COUNTED_NODES:
        raise InputError(f"{path}: the node count {count} is past the limit of {MAX_COUNTED_NODES:,}")
    for first in (0, 1):
        nodes = list(map(str, range(first, first + count)))
        if named.issubset(nodes):
            note(path, f"the first line counts {count} nodes, of which {count - len(named)} have no link")
            return nodes
    raise InputError(
        f"{path}: the first line counts {count} nodes, which does not fit the {len(named)} in the links"
    )


def read_edges_with_attributes(path: Path, text: str, meanings: Meanings) -> Graph:
    links, lines = [], []
    for line, content in enumerate(map(str.strip, text.splitlines()), 1):
        if not content or content.startswith("#"):
            continue
        problem = InputError(f"{path}, line {line}: expected a line like `a b {{'loss': 0.1}}`")
        if not (parts := LINK_WITH_ATTRIBUTES.match(content)):
            raise problem
        try:
            # write_edgelist spells numpy's numbers np.float64(0.1).
            attributes = dict(ast.literal_eval(re.sub(r"\bnp\.\w+(?=\()", "", parts[3])))
        except (ValueError, SyntaxError, TypeError):
            raise problem from None
        links.append((parts[1], parts[2], attributes))
        lines.append(line)
    return graph_of_links(attribute_table(path, links, lines), meanings)


def _matrix_labels(cells: list[list[str]]) -> list[str]:
    """The node names above a matrix, with or without a corner cell and names down its side."""
    top, *body = cells
    if len(body) < 2:
        return []
    labels = top[-len(body) :]
    if len(top) - len(body) in (0, 1) and len(set(labels)) == len(body):
        down_the_side = sorted(row[0] for row in body) == sorted(labels)
        if down_the_side and (len(body) > 2 or not top[0]):
            return labels
        square = all(len(row) == len(top) == len(body) and all(map(is_number, row)) for row in body)
        if square and (len(body) > 3 or not any(map(is_number, top))) and len(body) > 2:
            return labels
    return []


def read_matrix(rows: Rows, meanings: Meanings) -> Graph:
    """Row i, column j is the link from i to j. 0 or nothing is no link; the rest are called `weight`."""
    labels = _matrix_labels(list(rows.data.values()))
    body = dict(islice(rows.data.items(), 1 if labels else 0, None))
    names = labels or list(map(str, range(len(body))))
    sources = [cells[0] for cells in body.values()]
    if labels and sorted(sources) == sorted(labels):
        body = {line: cells[1:] for line, cells in body.items()}
    else:
        sources = names
    if max(map(len, body.values())) != len(names) and not labels:
        raise InputError(f"{rows.path}: a matrix of {len(names)} rows needs {len(names)} columns")
    frame = Rows(rows.path, body, {}).frame(names)
    entries = frame.to_numpy()
    zeros = [
        cell for cell in pd.unique(entries.ravel()) if re.fullmatch(r"[-0.,]*(e[-+]?\d+|%)?", cell.lower())
    ]
    row, column = np.nonzero(~frame.isin(zeros).to_numpy())
    weights = [re.sub(r"^1[.,]0*(e\+0+)?$", "1", cell.lower()) for cell in entries[row, column]]
    links = {"source": np.array(sources)[row], "target": np.array(names)[column], "weight": weights}
    table = Table(rows.path, pd.DataFrame(links, frame.index[row], dtype=object), dict.fromkeys(ENDS, ""))
    for at, cell in enumerate(weights):
        if not is_number(cell) or "inf" in cell:
            raise table.error(
                at, f"the entry '{cell}' is not a finite number; write 0 where there is no link"
            )
    if meanings.get("weight") == "loss":
        note(rows.path, "an entry of 0 means no link, not a link with no loss")
    return graph_of_links(table, meanings, names)
