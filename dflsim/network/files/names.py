"""The checks that node names pass, in whatever file they stand."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from dflsim.config.tables import Table
from dflsim.errors import InputError, suggestion

_INTEGER = re.compile(r"[-+]?[0-9]+(\.0*)?|[0-9]\.[0-9]+e\+0[0-9]")
"""Also as pandas and numpy write a whole number that passed through a float."""


def node_names(table: Table, columns: Sequence[str], declared: Sequence[str] = ()) -> list[str]:
    """The nodes, in order. Two spellings of one name are refused, unless both are `declared` as nodes."""
    cells = np.array([table.text(column) for column in columns], object).T.ravel()
    spellings = {_plain(name): name for name in declared}
    known = dict.fromkeys(declared)
    for name in pd.unique(cells):
        fault = _fault(name)
        if name not in known and (first := spellings.setdefault(_plain(name), name)) != name:
            fault = f"and {first!a} look alike; spell them the same, or give two nodes distinct names"
        if fault:
            raise table.error(np.argmax(cells == name) // len(columns), f"the node name {name!r} {fault}")
        known[name] = None
    if not known:
        raise InputError(f"{table.path}: the graph has no nodes")
    return in_node_order(list(known))


def in_node_order(names: list[str]) -> list[str]:
    """Numeric order where all names are integers, otherwise order of appearance."""
    distinct = list(dict.fromkeys(names))
    return sorted(distinct, key=Decimal) if all(map(_INTEGER.fullmatch, distinct)) else distinct


def _plain(name: str) -> Decimal | str:
    if _INTEGER.fullmatch(name):
        return Decimal(name)
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _fault(name: str) -> str:
    if name.startswith("#"):
        return "starts with #, which marks a comment or a spreadsheet's error"
    if re.search(r"[\x00-\x1f]", name):
        return "holds a control character"
    if name.count("(") != name.count(")"):
        return "looks like a piece of a longer one; use a format that quotes names, such as CSV or GraphML"
    return ""


def check_known(path: object, named: Sequence[str], nodes: Sequence[str]) -> None:
    """Refuses a file that names a node which the graph does not have."""
    for name in pd.Index(named).difference(nodes)[:1]:
        raise InputError(f"{path}: no node is called '{name}'; {suggestion(name, nodes[:20])}")
