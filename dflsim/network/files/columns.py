"""What the columns of a links table mean."""

import difflib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables.table import BITS_PER_SECOND, SECONDS, SHARE, Table, is_number, split_unit, squeezed
from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.network.graph import UNSTATED

Meanings = Mapping[str, Literal["loss", "delivery", "latency", "bandwidth", "ignore"]]
"""What the user says that columns mean, by heading."""

ENDS = {
    "source": [
        "src",
        "from",
        "sender",
        "tx",
        "u",
        "node1",
        "source node",
        "source id",
        "from node",
        "FromNodeId",
    ],
    "target": [
        *("dst", "dest", "destination", "to", "receiver", "rx", "v", "node2"),
        *("target node", "target id", "to node", "ToNodeId"),
    ],
}
VALUES = {
    "loss": [
        "loss rate",
        "loss ratio",
        "loss probability",
        "loss prob",
        "packet loss",
        "packet loss rate",
        "plr",
    ],
    "delivery": [
        "pdr",
        "prr",
        "delivery rate",
        "delivery ratio",
        "delivery probability",
        "packet delivery ratio",
    ],
    "latency": ["delay"],
    "bandwidth": ["bw", "capacity", "bitrate"],
}
NODE = {"node": ["id", "name", "node id", "mote", "mote id", "label"]}
_EITHER_WAY = {
    "weight",
    "w",
    "p",
    "q",
    "prob",
    "probability",
    "rate",
    "ratio",
    "quality",
    "linkquality",
    "value",
}
_TELLING_WORDS = ("loss", "drop", "deliver", "success", "reliab", "latency", "delay", "bandwidth")
_NOT_SHARES = ("speed", "dist", "length", "label")


def note(path: object, remark: str) -> None:
    warnings.warn(f"{path}: {remark}", ScenarioWarning, stacklevel=2)


def link_values(table: Table, meanings: Meanings) -> dict[str, NDArray[np.float64]]:
    """Each row's loss, latency and bandwidth, as far as the table has them."""
    table = _with_meanings(table, meanings)
    _account_for_other_columns(table)
    values = {}
    if "loss" in table:
        values["loss"] = table.numbers("loss", 0, 1, SHARE, UNSTATED["loss"])
    if "delivery" in table:
        # Rounding makes a delivery of 0.7 exactly the float that a loss of 0.3 is.
        loss = np.round(1 - table.numbers("delivery", 0, 1, SHARE, 1.0), 15)
        given = table.cells["delivery"].to_numpy() != ""
        stated = values.get("loss", loss)
        clash = given & (abs(stated - loss) > 1e-6) & (table.cells.get("loss", "") != "")
        for row in np.flatnonzero(clash)[:1]:
            raise table.error(int(row), "loss and delivery do not add up to 1; keep one of them")
        values["loss"] = np.where(given, loss, stated)
    if values and isinstance(table.path, Path):
        blank = (table.cells.filter(["loss", "delivery"]) == "").all(axis=1).to_numpy()
        if blank.any():
            note(
                table.path,
                f"{blank.sum()} link(s) state no loss and get 0 (first: {table.place(blank.argmax())})",
            )
    if "latency" in table:
        values["latency"] = table.numbers("latency", 0, MAX_SECONDS, SECONDS, UNSTATED["latency"])
    if "bandwidth" in table:
        values["bandwidth"] = table.numbers(
            "bandwidth", 1e-9, units=BITS_PER_SECOND, empty=UNSTATED["bandwidth"]
        )
    return values


def _with_meanings(table: Table, meanings: Meanings) -> Table:
    cells, units = table.cells, dict(table.units)
    headings = {squeezed(heading): heading for heading in cells.columns}
    for given, meaning in meanings.items():
        if (heading := headings.get(squeezed(given))) is None:
            raise InputError(f"{table.path}: has no column '{given}'; {suggestion(given, cells.columns)}")
        if meaning == "ignore":
            cells = cells.drop(columns=heading)
        elif meaning != heading:
            if meaning in cells:
                raise InputError(f"{table.path}: '{heading}' cannot be {meaning}, since another column is")
            cells = cells.rename(columns={heading: meaning})
            units[meaning] = units.get(heading) or split_unit(heading)[1]
    return Table(table.path, cells, units)


def _account_for_other_columns(table: Table) -> None:
    """Refuses a column that may well hold a link's values, and names the rest as unused."""
    unused = []
    for heading in table.cells.columns.difference(list(table.units), sort=False):
        word, filled = squeezed(heading), set(table.cells[heading]) - {""}
        if not filled or (word == "weight" and filled <= {"1", "1.0"}):
            continue
        meant = difflib.get_close_matches(word, [name for name in VALUES if name not in table], 1, 0.75)
        could_be_share = all(is_number(cell) and _at_most_one(cell) for cell in filled)
        has_share = "loss" in table or "delivery" in table
        telling = any(part in word for part in _TELLING_WORDS)
        if meant or telling or (could_be_share and not has_share and _is_vague(word, filled)):
            doubt = (
                f"did you mean '{meant[0]}'?" if meant else "it could be loss, delivery or something else."
            )
            example = meant[0] if meant else "loss"
            raise InputError(
                f"{table.path}: column '{heading}' is unclear: {doubt} Head it loss, delivery, latency or "
                f"bandwidth, or say which in the topology: `columns: {{{heading}: {example}}}` "
                "(or ignore)"
            )
        unused.append(heading)
    if unused:
        note(
            table.path,
            f"not used: {', '.join(unused)}; links take {', '.join(VALUES)} (see topology.columns)",
        )


def _at_most_one(cell: str) -> bool:
    return cell.endswith("%") or 0 <= float(cell.replace(",", ".")) <= 1


def _is_vague(word: str, cells: set[str]) -> bool:
    """Under any other heading, a column of 0s and 1s is a flag or an index."""
    return word in _EITHER_WAY or not (cells <= {"0", "1"} or any(part in word for part in _NOT_SHARES))
