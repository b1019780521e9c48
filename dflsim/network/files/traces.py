"""Measurements over time: each link's delivery, and when nodes are down."""

import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Table, read_table
from dflsim.config.tables.table import SECONDS, SHARE
from dflsim.errors import InputError
from dflsim.network.files.columns import ENDS, NODE, VALUES, note
from dflsim.network.files.links import link_ends, node_order
from dflsim.network.graph import Graph

TRACE_COLUMNS = {**ENDS, **VALUES, "time": ["datetime", "timestamp", "t"], "channel": ["channels"]}
_CHURN_COLUMNS = {
    **NODE,
    "down": ["down at", "down from", "down time", "leave"],
    "up": ["up at", "down until", "up time", "return"],
}
_NOTHING = ["", "None", "nan", "NaN"]
"""How K7 files leave out a channel or a node."""

SPREADSHEET_DAYS = 36_526, 55_153
"""The years 2000 to 2050, as a spreadsheet saves dates that have lost their format."""

DeliveryTrace = dict[tuple[str, str], tuple[NDArray[np.float64], NDArray[np.float64]]]


def read_delivery_trace(path: Path) -> DeliveryTrace:
    """For each (source, target): rising seconds from the trace's start, and the delivery from then on.

    Rows of one link at one time are averaged. K7 rows with no channel count too: they hold the 0 of a pair
    that heard nothing in the measuring round that starts then.
    """
    table = _between_two_nodes(read_table(path, TRACE_COLUMNS, ["time", "source", "target"]))
    rows = _measurements(table).assign(time=_seconds(table))
    means = rows.groupby(["source", "target", "time"], as_index=False)["delivery"].mean()
    times, delivery = means["time"].to_numpy(), means["delivery"].to_numpy()
    return {
        link: (times[at], delivery[at]) for link, at in means.groupby(["source", "target"]).indices.items()
    }


def graph_of_trace(table: Table) -> Graph:
    """The links that ever delivered, with their mean loss over the rows that name a channel, if any do."""
    table = _between_two_nodes(table)
    names = pd.Index(node_order(link_ends(table)))
    rows = _measurements(table)
    if "channel" in table:
        named = ~table.cells["channel"].reset_index(drop=True).isin(_NOTHING)
        rows = rows[named | ~named.groupby([rows["source"], rows["target"]]).transform("any")]
    links = rows.groupby(["source", "target"], as_index=False)["delivery"].mean().query("delivery > 0")
    sources, targets = names.get_indexer(links["source"]), names.get_indexer(links["target"])
    return Graph.from_links(list(names), sources, targets, {"loss": 1 - links["delivery"].to_numpy()})


def _between_two_nodes(table: Table) -> Table:
    cells = table.cells
    unfit = cells["source"] == cells["target"]
    if "channel" in table:
        unfit |= cells["source"].isin(_NOTHING) | cells["target"].isin(_NOTHING)
    if unfit.all():
        raise InputError(f"{table.path}: no row names two different nodes")
    if unfit.any():
        first = table.place(int(unfit.argmax()))
        note(
            table.path, f"dropped {unfit.sum()} row(s) that do not name two different nodes (first: {first})"
        )
    return Table(table.path, cells[~unfit], table.units)


def _measurements(table: Table) -> pd.DataFrame:
    if ("delivery" in table) == ("loss" in table):
        found = ", ".join(table.cells.columns)
        raise InputError(
            f"{table.path}: a trace needs exactly one of the columns delivery and loss; it has {found}"
        )
    if unused := [name for name in ("latency", "bandwidth") if name in table]:
        note(table.path, f"not used: {', '.join(unused)}; a trace gives delivery only")
    share = table.numbers("delivery" if "delivery" in table else "loss", 0, 1, SHARE)
    delivery = share if "delivery" in table else 1 - share
    return pd.DataFrame(
        {"source": table.text("source"), "target": table.text("target"), "delivery": delivery}
    )


def _seconds(table: Table) -> NDArray[np.float64]:
    cells = table.text("time")
    if not re.search(r"\d[-:/]\d", cells[0]):
        seconds = table.numbers("time", units=SECONDS)
        first, last = SPREADSHEET_DAYS
        if not table.units["time"] and first <= seconds.min() < seconds.max() <= last:
            raise table.error(
                0,
                f"time '{cells[0]}' could be seconds or a spreadsheet's day number; "
                "head the column 'time (s)', or format it like 2018-01-31 16:30:00",
            )
        return seconds - seconds.min()
    # Older K7 files put an underscore between the date and the time.
    dates = pd.to_datetime(
        [cell.replace("_", " ") for cell in cells], format="ISO8601", utc=True, errors="coerce"
    )
    for row in np.flatnonzero(dates.isna())[:1]:
        raise table.error(int(row), f"time '{cells[row]}' is neither seconds nor like 2018-01-31 16:30:00")
    return np.asarray((dates - dates.min()).total_seconds())


def read_churn_trace(path: Path) -> dict[str, list[tuple[float, float]]]:
    """For each node, the spans (from, until) in seconds in which it is down, in order and apart."""
    table = read_table(path, _CHURN_COLUMNS, ["node", "down", "up"])
    nodes = table.text("node")
    down = table.numbers("down", 0, MAX_SECONDS, SECONDS).tolist()
    up = table.numbers("up", 0, MAX_SECONDS, SECONDS, empty=math.inf).tolist()
    outages: dict[str, list[tuple[float, float]]] = {}
    for row in sorted(range(len(table)), key=down.__getitem__):
        if up[row] <= down[row]:
            raise table.error(
                row, f"up ({up[row]:g}) must be after down ({down[row]:g}); both are times, not spans"
            )
        spans = outages.setdefault(nodes[row], [])
        if spans and down[row] < spans[-1][1]:
            raise table.error(row, f"node {nodes[row]} goes down at {down[row]:g} while it is still down")
        start = spans.pop()[0] if spans and down[row] == spans[-1][1] else down[row]
        spans.append((start, up[row]))
    return outages
