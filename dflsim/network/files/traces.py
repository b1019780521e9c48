"""Measurements over time: each link's delivery, and when nodes are down."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings, Table, note, parsed_once, read_table
from dflsim.config.tables.units import SECONDS, SHARE
from dflsim.errors import InputError
from dflsim.network.files.links import ENDS, NODE, SHARES
from dflsim.network.files.names import check_known, in_node_order, node_names
from dflsim.network.graph import Graph

TRACE_COLUMNS = {"time": ["datetime", "timestamp", "t"], **ENDS, **SHARES, "channel": ["channels"]}
TRACE_COLUMNS["ignore"] = ["mean rssi", "tx count", "transaction id"]  # K7 defines these.
_CHURN_COLUMNS = {
    **NODE,
    "down": ["down at", "down from", "down time", "leave"],
    "up": ["up at", "down until", "up time", "return"],
}
_NOTHING = ["", "None", "nan", "NaN"]
"""How K7 files leave out a node."""
_SPREADSHEET_DAYS = 36_526, 55_153
"""The years 2000 to 2050, as a spreadsheet saves dates that have lost their format."""
_TOO_LATE_FOR_SECONDS = 1e11

Measurements = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Rising seconds from the trace's start, and the link's delivery from each of them on."""


@parsed_once
def read_delivery_trace(path: Path, meanings: Meanings | None = None) -> dict[tuple[str, str], Measurements]:
    """The measurements of each (source, target), in order of appearance.

    Rows of one link at one time are averaged. K7 rows with no channel count too: they hold the 0 of a pair
    that heard nothing in the measuring round that starts then.
    """
    table = _between_two_nodes(read_table(path, TRACE_COLUMNS, ["time", *ENDS], meanings or {}))
    node_names(table, list(ENDS))
    if ("delivery" in table) == ("loss" in table):
        raise InputError(f"{path}: a trace needs exactly one of the columns delivery and loss")
    share = table.numbers("delivery" if "delivery" in table else "loss", 0, 1, SHARE)
    rows = table.cells[list(ENDS)].assign(
        time=seconds_from_start(table), delivery=share if "delivery" in table else 1 - share
    )
    means = rows.groupby([*ENDS, "time"], as_index=False)["delivery"].mean()
    times, delivery, at = (
        means["time"].to_numpy(),
        means["delivery"].to_numpy(),
        means.groupby(list(ENDS)).indices,
    )
    links = rows[list(ENDS)].drop_duplicates().itertuples(index=False, name=None)
    return {link: (times[at[link]], delivery[at[link]]) for link in links}


def replayed_links(path: Path, graph: Graph, meanings: Meanings) -> list[Measurements]:
    """The measurements of each of the graph's links. The trace may name no node that the graph lacks."""
    trace = read_delivery_trace(path, meanings)
    check_known(path, [name for link in trace for name in link], graph.names)
    links = [(graph.names[a], graph.names[b]) for a, b in zip(graph.sources, graph.targets, strict=True)]
    for source, target in sorted(links - trace.keys())[:1]:
        raise InputError(f"{path}: no measurement of the link from '{source}' to '{target}'")
    return [trace[link] for link in links]


def graph_of_trace(trace: dict[tuple[str, str], Measurements]) -> Graph:
    """The links that ever delivered, each with its mean loss over time."""
    end = max(times[-1] for times, _ in trace.values())
    mean = np.array([_mean_over_time(*measurements, end) for measurements in trace.values()])
    names = in_node_order([name for link in trace for name in link])
    sources, targets = (pd.Index(names).get_indexer(ends)[mean > 0] for ends in zip(*trace, strict=True))
    return replace(
        Graph.from_links(names, sources, targets, {"loss": 1 - mean[mean > 0]}), loss_from_trace=True
    )


def _mean_over_time(times: NDArray[np.float64], delivery: NDArray[np.float64], end: float) -> float:
    """A row holds until the next. The last holds to the trace's end, and at least as long as the mean row."""
    spans = np.diff(times)
    return (
        np.average(delivery, weights=[*spans, max(end - times[-1], spans.mean())])
        if len(spans)
        else delivery[0]
    )


def _between_two_nodes(table: Table) -> Table:
    ends = table.cells[list(ENDS)]
    unfit = (ends["source"] == ends["target"]).to_numpy()
    if "channel" in table:
        unfit = unfit | ends.isin(_NOTHING).any(axis=1).to_numpy()
    if unfit.all():
        raise InputError(f"{table.path}: no row names two different nodes")
    if unfit.any():
        first = table.place(unfit.argmax())
        note(
            table.path, f"dropped {unfit.sum()} row(s) that do not name two different nodes (first: {first})"
        )
    return table.where(~unfit)


def seconds_from_start(table: Table) -> NDArray[np.float64]:
    """The `time` column, of numbers or dates, counted from its earliest row."""
    cells = table.text("time")
    if not re.search(r"\d[-:/]\d", cells[0]):
        seconds = table.numbers("time", units=SECONDS)
        is_day = _SPREADSHEET_DAYS[0] <= seconds.min() < seconds.max() <= _SPREADSHEET_DAYS[1]
        if (
            not table.units["time"]
            and cells[0][-1].isdigit()
            and (is_day or seconds.max() > _TOO_LATE_FOR_SECONDS)
        ):
            other = "a spreadsheet's day number" if is_day else "a smaller unit since 1970"
            fix = "head the column 'time (s)' or 'time (ms)', or give the unit in `columns`"
            raise table.error(0, f"time '{cells[0]}' could be seconds or {other}; {fix}")
        return seconds - seconds.min()
    # Older K7 files put an underscore between the date and the time.
    dates = pd.to_datetime(
        [cell.replace("_", " ") for cell in cells], format="ISO8601", utc=True, errors="coerce"
    )
    for row in np.flatnonzero(dates.isna())[:1]:
        raise table.error(row, f"time '{cells[row]}' is neither seconds nor like 2018-01-31 16:30:00")
    return np.asarray((dates - dates.min()).total_seconds())


@parsed_once
def read_churn_trace(path: Path, meanings: Meanings | None = None) -> dict[str, list[tuple[float, float]]]:
    """For each node, the spans (from, until) in seconds in which it is down, in order and apart."""
    table = read_table(path, _CHURN_COLUMNS, ["node", "down", "up"], meanings or {})
    nodes = table.text("node")
    down = table.numbers("down", 0, MAX_SECONDS, SECONDS).tolist()
    up = table.numbers("up", 0, MAX_SECONDS, SECONDS, empty=math.inf).tolist()
    outages: dict[str, list[tuple[float, float]]] = {name: [] for name in node_names(table, ["node"])}
    for row in sorted(range(len(table)), key=down.__getitem__):
        if up[row] <= down[row]:
            raise table.error(
                row, f"up ({up[row]:g}) must be after down ({down[row]:g}); both are times, not spans"
            )
        spans = outages[nodes[row]]
        if spans and down[row] < spans[-1][1]:
            raise table.error(row, f"node {nodes[row]} goes down at {down[row]:g} while it is still down")
        start = spans.pop()[0] if spans and down[row] == spans[-1][1] else down[row]
        spans.append((start, up[row]))
    return outages
