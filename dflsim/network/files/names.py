"""The checks that node names pass, in whatever file they stand."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from dflsim.config.tables import Table
from dflsim.errors import InputError, suggestion

MAX_COUNTED_NODES = 1_000_000
_FAULTS = {
    r"^#": "starts with #, which marks a comment or a spreadsheet's error",
    r"[\x00-\x1f]": "holds a control character",
    r"^\([^)]*$|^[^(]*\)$|^\{|\}$": "looks like a piece of a longer one, or of another topology.format",
}
_INTEGER = re.compile(r"[-+]?[0-9]+(\.0*)?|[0-9]\.[0-9]+e\+0[0-9]")
"""Also as pandas and numpy write a whole number that passed through a float."""


def node_names(table: Table, columns: Sequence[str], declared: Sequence[str] = ()) -> list[str]:
    """In numeric order, or else as they appear. Look-alikes are refused, unless both are `declared`."""
    cells = np.array([table.text(column) for column in columns], object).T.ravel()
    spellings = {_plain(name): name for name in declared}
    known = dict.fromkeys(declared)
    for name in pd.unique(cells):
        fault = next((fault for sign, fault in _FAULTS.items() if re.search(sign, name)), "")
        if name not in known and (first := spellings.setdefault(_plain(name), name)) != name:
            fault = f"looks like {first!a}; spell them the same, or give two nodes distinct names"
        if fault:
            raise table.error(np.argmax(cells == name) // len(columns), f"the node name {name!r} {fault}")
        known[name] = None
    if not known:
        raise InputError(f"{table.path}: the graph has no nodes")
    return sorted(known, key=Decimal) if all(map(_INTEGER.fullmatch, known)) else list(known)


def _plain(name: str) -> Decimal | str:
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
    return Decimal(name) if _INTEGER.fullmatch(name) else folded


def numbered_nodes(origin: object, count: int, first: int) -> list[str]:
    if count > MAX_COUNTED_NODES:
        raise InputError(f"{origin}: the node count {count} is past the limit of {MAX_COUNTED_NODES:,}")
    return list(map(str, range(first, first + count)))


def check_known(path: object, named: Sequence[str], nodes: Sequence[str]) -> None:
    """Refuses a file that names a node which the graph does not have."""
    for name in pd.Index(named).difference(nodes)[:1]:
        raise InputError(f"{path}: no node is called '{name}'; {suggestion(name, nodes[:20])}")
