"""Contact traces: intervals, SocioPatterns' `t i j`, and the connection events of the ONE simulator."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from dflsim.config.quantities import MAX_SECONDS
from dflsim.config.tables import Meanings, Rows, Table, note
from dflsim.config.tables.table import Floats, spellings
from dflsim.config.tables.units import SECONDS
from dflsim.core.ragged import Integers
from dflsim.errors import InputError
from dflsim.network.files.links import ENDS
from dflsim.network.files.names import node_names
from dflsim.network.files.timed import trace_reader, trace_text
from dflsim.network.files.traces import TRACE_COLUMNS, own_seconds

Format = Literal["intervals", "tij", "one"]

SOCIOPATTERNS_SECONDS = 20.0
ONE_EVENT = re.compile(r"(?im)^ *[\d.]+\s+CONN\s")

_PAIR = {"source": [*ENDS["source"], "i", "id1", "node_a"], "target": [*ENDS["target"], "j", "id2", "node_b"]}
_INTERVALS = _PAIR | spellings(start="begin start_time t_start onset", end="stop end_time t_end terminus")
_INTERVALS |= spellings(duration="")
_SIGHTINGS = _PAIR | {"time": TRACE_COLUMNS["time"]} | spellings(ignore="Ci Cj Si Sj")
CONTACT_COLUMNS = _INTERVALS | _SIGHTINGS
_MESSAGE_EVENTS = ["C", "S", "DE", "A", "DR", "R"]


@dataclass(frozen=True)
class Meetings:
    """Two nodes, a start and an end for each contact, in the file's own seconds."""

    names: list[str]
    ones: Integers
    others: Integers
    starts: Floats
    ends: Floats


@trace_reader
def read_contacts(path: Path, form: Format | None, meanings: Meanings, interval: float | None) -> Meetings:
    """`form` and `interval` are None where the user has not said."""
    text = trace_text(path)
    rows = Rows.split(path, text)
    found = form or ("one" if ONE_EVENT.search(text) else _form_of(rows, meanings, interval))
    if found == "tij":
        return _sightings(rows, meanings, interval or (SOCIOPATTERNS_SECONDS if form else None))
    if interval:
        raise InputError(f"{path}: states when its contacts end, so topology.interval has no meaning")
    return _events(rows, meanings) if found == "one" else _intervals(rows, meanings)


def _form_of(rows: Rows, meanings: Meanings, interval: float | None) -> Format:
    if any(rows.header(CONTACT_COLUMNS, [*ENDS, name], meanings) for name in _INTERVALS.keys() - ENDS):
        return "intervals"
    if rows.header(_SIGHTINGS, ["time", *ENDS], meanings) or are_sightings(rows, interval):
        return "tij"
    raise rows.error(
        0,
        f"has {rows.row(0)[:8]}; head the columns source, target, start and end (`columns` can say which is "
        "which), or set topology.format: tij for rows of time and two nodes, intervals for those four",
    )


def are_sightings(rows: Rows, interval: float | None = None) -> bool:
    """Whether rows with no header can only be `t i j`: the first column rises in steps of the interval."""
    times = pd.to_numeric(rows.cells[:, 0], errors="coerce")
    is_sorted = rows.cells.shape[1] in (3, 5, 7) and bool((np.diff(times) >= 0).all())
    return is_sorted and _ticks_every(times, interval or SOCIOPATTERNS_SECONDS)


def _ticks_every(times: Floats, interval: float) -> bool:
    gaps = np.diff(np.unique(times))
    return bool(len(gaps) and np.isclose(gaps.min(), interval))


def _table(rows: Rows, form: str, required: list[str], bare: list[str], meanings: Meanings) -> Table:
    """Under the file's header, or else under the `bare` one."""
    columns = _SIGHTINGS if form == "tij" else _INTERVALS
    if rows.header(columns, list(ENDS), meanings):
        return Table.recognise(rows.path, rows.under(columns, required, meanings), columns, meanings)
    return Table.recognise(rows.path, rows.frame([*bare, *[""] * rows.cells.shape[1]]), columns, meanings)


def _meetings(table: Table, starts: Floats, ends: Floats) -> Meetings:
    names = node_names(table, list(ENDS))
    ones, others = (pd.Index(names).get_indexer(table.cells[end]) for end in ENDS)
    for unfit, what in ((ones == others, "of a node with itself"), (starts == ends, "that last no time")):
        if unfit.any():
            first = int(unfit.argmax())
            note(
                table.path,
                f"dropped {unfit.sum()} contact(s) {what} (first: {table.place(first)})",
            )
    return Meetings(names, ones, others, starts, ends)


def _intervals(rows: Rows, meanings: Meanings) -> Meetings:
    table = _table(rows, "intervals", [*ENDS, "start"], [*ENDS, "start", "end"], meanings)
    if "end" not in table and "duration" not in table:
        raise InputError(f"{rows.path}: a contact needs an end or a duration beside its start")
    starts, *stated = own_seconds(table, *filter(table.__contains__, ("start", "end")))
    if "duration" in table:
        stated.append(starts + table.numbers("duration", SECONDS, 0, MAX_SECONDS))
    for row in np.flatnonzero(abs(stated[0] - stated[-1]) > 1e-3)[:1]:
        raise table.error(row, "start and duration do not add up to the end; keep one of end and duration")
    for row in np.flatnonzero(stated[0] < starts)[:1]:
        raise table.error(row, "the contact ends before it starts; both are times, not spans")
    return _meetings(table, starts, stated[0])


def _sightings(rows: Rows, meanings: Meanings, interval: float | None) -> Meetings:
    """A row says that the pair was in contact during the interval that ends at its time."""
    groups = {5: ["Ci", "Cj"], 7: ["Ci", "Cj", "Si", "Sj"]}.get(rows.cells.shape[1], [])
    table = _table(rows, "tij", ["time", *ENDS], ["time (s)", *ENDS, *groups], meanings)
    (times,) = own_seconds(table, "time")
    if not interval and not _ticks_every(times, SOCIOPATTERNS_SECONDS):
        raise InputError(
            f"{rows.path}: set topology.interval to the seconds of contact that a row stands for"
        )
    interval = interval or SOCIOPATTERNS_SECONDS
    # Rounding lets a row that ends at 0.2 touch the next, which starts at 0.3 less 0.1.
    return _meetings(table, np.round(times - interval, 6), np.round(times, 6))


def _events(rows: Rows, meanings: Meanings) -> Meetings:
    """`time CONN a b up`, or `down`, and perhaps the name of an interface. An open contact never ends."""
    kinds = pd.Series(rows.cells[:, min(1, rows.cells.shape[1] - 1)]).str.upper()
    for row in np.flatnonzero(~kinds.isin(["CONN", *_MESSAGE_EVENTS]))[:1]:
        raise rows.error(row, f"has {rows.row(row)[:8]}, and an event is like `12.5 CONN 3 7 up`")
    if skipped := (kinds != "CONN").sum():
        note(rows.path, f"not used: {skipped} event(s) of messages")
    cells = rows[(kinds == "CONN").to_numpy()].frame(["time (s)", "CONN", *ENDS, "state", "interface"])
    columns = _SIGHTINGS | spellings(ignore="CONN", state="", interface="")
    table = Table.recognise(rows.path, cells, columns, meanings)
    states = table.cells["state"].str.lower()
    for row in np.flatnonzero(~states.isin(["up", "down"]))[:1]:
        raise table.error(row, f"a connection goes up or down, not '{table.cells['state'].iloc[row]}'")
    (times,) = own_seconds(table, "time")
    met = _meetings(table, times, np.full(len(table), np.inf))
    pairs = np.minimum(met.ones, met.others) * len(met.names) + np.maximum(met.ones, met.others)
    interfaces = pd.factorize(table.cells["interface"])[0]
    order = np.lexsort((times, interfaces, pairs))
    goes_on = (np.diff(pairs[order], append=-1) | np.diff(interfaces[order], append=-1)) == 0
    up = (states == "up").to_numpy()[order]
    if len(stray := order[~up & ~np.roll(goes_on, 1)]):
        note(
            rows.path, f"{len(stray)} pair(s) go down before they were up (first: {table.place(stray.min())})"
        )
    if not up.any():
        raise InputError(f"{rows.path}: no connection goes up")
    # Each `up` holds until the pair's next event, and spells that touch are joined later.
    next_times = np.roll(times[order], -1)
    ends, rises = np.where(goes_on, next_times, np.inf)[up], order[up]
    return replace(met, ones=met.ones[rises], others=met.others[rises], starts=times[rises], ends=ends)
