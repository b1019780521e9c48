"""Measurements over time: each link's delivery, and when nodes are down."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings, Table, note, parsed_once, read_table
from dflsim.config.tables.table import Floats, spellings
from dflsim.config.tables.units import SECONDS, SHARE
from dflsim.errors import InputError
from dflsim.network.files.links import ENDS, NODE, SHARES, graph_of_links
from dflsim.network.files.names import check_known, node_names
from dflsim.network.graph import Graph

TRACE_COLUMNS = {"time": ["datetime", "timestamp", "t"], **ENDS, **SHARES, "channel": ["channels"]}
TRACE_COLUMNS["ignore"] = ["mean rssi", "tx count", "transaction id"]  # K7 defines these.
_CHURN_COLUMNS = NODE | spellings(down="down_at down_from down_time leave")
_CHURN_COLUMNS |= spellings(up="up_at down_until up_time return")
_SPREADSHEET_DAYS = 36_526, 55_153
"""The years 2000 to 2050, as a spreadsheet saves dates that have lost their format."""
_TOO_LATE_FOR_SECONDS = 1e11

Measurements = tuple[Floats, Floats]
"""Rising seconds from the trace's start, and the link's delivery from each of them on."""


@parsed_once
def read_delivery_trace(path: Path, meanings: Meanings | None = None) -> dict[tuple[str, str], Measurements]:
    """The measurements of each (source, target), in order of appearance.

    Rows of one link at one time are averaged. K7 rows with no channel count too: they hold the 0 of a pair
    that heard nothing in the measuring round that starts then.
    """
    table = read_table(path, TRACE_COLUMNS, ["time", *ENDS], meanings or {})
    if ("delivery" in table) == ("loss" in table):
        raise InputError(f"{path}: a trace needs exactly one of the columns delivery and loss")
    ends = table.cells[list(ENDS)]
    left_out = ends.isin(["", "None", "nan", "NaN"] if "channel" in table else []).any(axis=1)
    if (unfit := (left_out | (ends["source"] == ends["target"])).to_numpy()).all():
        raise InputError(f"{path}: no row names two different nodes")
    if unfit.any():
        note(path, f"dropped {unfit.sum()} row(s) without two nodes (first: {table.place(unfit.argmax())})")
    table, ends = replace(table, cells=table.cells[~unfit]), ends[~unfit]
    node_names(table, list(ENDS))
    share = table.numbers("delivery" if "delivery" in table else "loss", SHARE, 0, 1)
    rows = ends.assign(time=seconds_from_start(table), delivery=share if "delivery" in table else 1 - share)
    means = rows.groupby([*ENDS, "time"], as_index=False)["delivery"].mean()
    times, delivery = means[["time", "delivery"]].to_numpy().T
    at, links = means.groupby(list(ENDS)).indices, ends.drop_duplicates().itertuples(index=False, name=None)
    return {link: (times[at[link]], delivery[at[link]]) for link in links}


def replayed_links(path: Path, graph: Graph, meanings: Meanings) -> list[Measurements]:
    """The measurements of each of the graph's links. The trace may name no node that the graph lacks."""
    trace = read_delivery_trace(path, meanings)
    check_known(path, [name for link in trace for name in link], graph.names)
    links = [(graph.names[a], graph.names[b]) for a, b in zip(graph.sources, graph.targets, strict=True)]
    for source, target in sorted(links - trace.keys())[:1]:
        raise InputError(f"{path}: no measurement of the link from '{source}' to '{target}'")
    return [trace[link] for link in links]


def graph_of_trace(path: Path, meanings: Meanings) -> Graph:
    """The links that ever delivered, each with its mean loss over time."""
    trace = read_delivery_trace(path, meanings)
    end = max(times[-1] for times, _ in trace.values())
    mean = np.array([np.average(delivery, weights=_spans(times, end)) for times, delivery in trace.values()])
    cells = pd.DataFrame(list(trace), columns=list(ENDS)).assign(loss=list(map(str, 1 - mean)))
    nodes = list(dict.fromkeys(name for link in trace for name in link))
    return replace(graph_of_links(path, cells[mean > 0], {}, nodes), loss_from_trace=True)


def _spans(times: Floats, end: float) -> Floats:
    """A row holds until the next. The last holds to the trace's end, and at least as long as the mean row."""
    spans = np.diff(times)
    return np.append(spans, max(end - times[-1], spans.mean()) if len(spans) else 1)


def seconds_from_start(table: Table) -> Floats:
    """The `time` column, of numbers or dates, counted from its earliest row."""
    (seconds,) = own_seconds(table, "time")
    return seconds - seconds.min()


def own_seconds(table: Table, *columns: str) -> list[Floats]:
    """Numbers keep their values. Dates count from the earliest in any of the columns."""
    if not re.search(r"\d[-:/]\d", table.text(columns[0])[0]):
        return [_plain_seconds(table, column) for column in columns]
    dates = [_dates(table, column) for column in columns]
    return [np.asarray((each - min(each.min() for each in dates)).total_seconds()) for each in dates]


def _plain_seconds(table: Table, column: str) -> Floats:
    seconds, cell = table.numbers(column, SECONDS, -math.inf, math.inf), table.cells[column].iloc[0]
    is_day = _SPREADSHEET_DAYS[0] <= seconds.min() < seconds.max() <= _SPREADSHEET_DAYS[1]
    has_unit = table.units[column] or not cell[-1].isdigit()
    if not has_unit and (is_day or seconds.max() > _TOO_LATE_FOR_SECONDS):
        other = "a spreadsheet's day number" if is_day else "a smaller unit since 1970"
        fix = f"head the column '{column} (s)' or '{column} (ms)', or give the unit in `columns`"
        raise table.error(0, f"{column} '{cell}' could be seconds or {other}; {fix}")
    return seconds


def _dates(table: Table, column: str) -> pd.DatetimeIndex:
    cells = table.text(column)
    # Older K7 files put an underscore between the date and the time.
    dates = pd.to_datetime(pd.Index(cells).str.replace("_", " "), format="ISO8601", utc=True, errors="coerce")
    for row in np.flatnonzero(dates.isna())[:1]:
        raise table.error(row, f"{column} '{cells[row]}' is neither seconds nor like 2018-01-31 16:30:00")
    return dates


@parsed_once
def read_churn_trace(path: Path, meanings: Meanings | None = None) -> dict[str, list[tuple[float, float]]]:
    """For each node, the spans (from, until) in seconds in which it is down, in order and apart."""
    table = read_table(path, _CHURN_COLUMNS, ["node", "down", "up"], meanings or {})
    nodes = table.text("node")
    down = table.numbers("down", SECONDS, 0, MAX_SECONDS).tolist()
    up = table.numbers("up", SECONDS, 0, MAX_SECONDS, empty=math.inf).tolist()
    outages: dict[str, list[tuple[float, float]]] = {name: [] for name in node_names(table, ["node"])}
    for row in sorted(range(len(table)), key=down.__getitem__):
        if up[row] <= down[row]:
            raise table.error(row, f"up ({up[row]:g}) must be after down; both are times, not spans")
        spans = outages[nodes[row]]
        if spans and down[row] < spans[-1][1]:
            raise table.error(row, f"node {nodes[row]} goes down at {down[row]:g} while it is still down")
        start = spans.pop()[0] if spans and down[row] == spans[-1][1] else down[row]
        spans.append((start, up[row]))
    return outages
