"""Traces of moving nodes: a table of positions, ns-2 movements, and SUMO's floating car data."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.parsers import expat

import numpy as np
import pandas as pd

from dflsim.config.tables import Meanings, Rows, Table, note
from dflsim.config.tables.table import spellings
from dflsim.config.tables.units import METRES
from dflsim.errors import InputError
from dflsim.network.contacts import Motion
from dflsim.network.files.links import NODE
from dflsim.network.files.names import node_names
from dflsim.network.files.timed import trace_reader, trace_text
from dflsim.network.files.traces import TRACE_COLUMNS, own_seconds

FOR_EVER = 1e15
"""The time of a last waypoint for a node that never leaves."""
NS2_OR_SUMO = re.compile(r"(\$node_\()|<fcd-export")

MOVEMENT_COLUMNS = {"time": [*TRACE_COLUMNS["time"], "timestep_time"], "node": [*NODE["node"], "vehicle_id"]}
MOVEMENT_COLUMNS |= {axis: [f"pos_{axis}", f"{axis}_pos", f"vehicle_{axis}"] for axis in "xyz"}
# These follow from the positions, or are what SUMO adds to its tables.
MOVEMENT_COLUMNS |= spellings(
    ignore="speed heading angle vx vy vz vehicle_speed vehicle_angle vehicle_pos vehicle_slope vehicle_lane "
    "vehicle_edge vehicle_type"
)
_DEGREES = spellings(lat="latitude", lon="lng long longitude")
_FURTHEST = 1e12

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_NS2_COMMAND = re.compile(
    rf'(?:\$ns_?\s+at\s+{_NUMBER}\s+"\s*)?\\?\$node_\((\d+)\)\s+'
    rf'(?:set\s+([XYZ])_\s+{_NUMBER}|setdest\s+{_NUMBER}\s+{_NUMBER}\s+{_NUMBER})(?(1)\s*")\s*(?:;?\s*#.*|;)?'
)
Command = tuple[float, str, Sequence[float]]
"""A time, then an axis and its new value, or else '' and the x, y and speed of a `setdest`."""


@trace_reader
def read_movements(path: Path, meanings: Meanings) -> tuple[list[str], Motion]:
    """The nodes' names and their waypoints, in the file's own seconds."""
    text = trace_text(path)
    if sign := NS2_OR_SUMO.search(text):
        if meanings:
            raise InputError(f"{path}: is no table, so `columns` has no meaning")
        return _ns2(path, text) if sign[1] else _sumo(path, text)
    rows = Rows.split(path, text)
    if rows.header(_DEGREES, ["lat", "lon"], {}) and not rows.header(MOVEMENT_COLUMNS, ["x", "y"], {}):
        raise InputError(f"{path}: has latitude and longitude; project them to x and y in metres")
    cells = rows.under(MOVEMENT_COLUMNS, ["time", "node", "x", "y"], meanings)
    return _samples(Table.recognise(path, cells, MOVEMENT_COLUMNS, meanings))


def _samples(table: Table, declared: Sequence[str] = ()) -> tuple[list[str], Motion]:
    names = node_names(table, ["node"], declared)
    nodes, (times,) = pd.Index(names).get_indexer(table.cells["node"]), own_seconds(table, "time")
    axes = [table.numbers(axis, METRES, -_FURTHEST, _FURTHEST) for axis in "xyz" if axis in table]
    order = np.lexsort((times, nodes))
    motion = Motion(nodes[order], times[order], np.column_stack(axes)[order])
    again = (np.diff(motion.nodes) == 0) & (np.diff(motion.times) == 0)
    for at in np.flatnonzero(again & np.diff(motion.points, axis=0).any(axis=1))[:1]:
        cause = f"node {names[motion.nodes[at]]} is elsewhere at the same time on {table.place(order[at])}"
        raise table.error(order[at + 1], cause)
    if len(brief := np.flatnonzero(motion.times[motion.firsts] == motion.times[motion.lasts])):
        remark = f"{len(brief)} node(s) have one time only, and so meet nobody (first: {names[brief[0]]})"
        note(table.path, f"{remark}; a node that stands still needs a first and a last row")
    return names, motion


def _sumo(path: Path, text: str) -> tuple[list[str], Motion]:
    parser, time = expat.ParserCreate(), ""
    rows: list[tuple[object, ...]] = []

    def element(tag: str, given: dict[str, str]) -> None:
        nonlocal time
        if tag == "timestep":
            time = given.get("time", "")
        elif tag in ("vehicle", "person", "container"):
            cell = given.get
            place = cell("x", ""), cell("y", ""), cell("z", "0")
            rows.append((parser.CurrentLineNumber, time, cell("id", ""), *place, cell("speed")))

    parser.StartElementHandler = element
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"{path}: not whole, valid XML: {error}") from None
    if not rows:
        raise InputError(f"{path}: has no vehicle or person")
    headings = ["line", "time", "node", *"xyz", "speed"]
    cells = pd.DataFrame(rows, columns=headings, dtype=object).set_index("line")
    speeds = pd.to_numeric(cells.pop("speed"), errors="coerce")
    if (cells["z"] == "0").all():
        del cells["z"]
    # SUMO's own names can look alike: a flow's vehicles are 1.1 and 1.10.
    table = Table(path, cells, dict.fromkeys(cells, "") | {"time": "s"})
    names, motion = _samples(table, pd.unique(np.array(table.text("node"), object)).tolist())
    fastest = np.linalg.norm(motion.velocities[:, :2], axis=1).max()
    if re.search(r'fcd-output\.geo value="true"', text[:20_000]) or 0 < 1000 * fastest < speeds.max():
        raise InputError(f"{path}: x and y are degrees; export it again without --fcd-output.geo")
    return names, motion


def _ns2(path: Path, text: str) -> tuple[list[str], Motion]:
    commands: dict[int, list[Command]] = defaultdict(list)
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if parts := _NS2_COMMAND.fullmatch(line):
            time, node, axis, value, *aim = parts.groups()
            values = [float(value)] if axis else list(map(float, aim))
            when = float(time) if time else -1.0 if axis else 0.0
            is_negative = (time and when < 0) or (not axis and values[2] < 0)
            if is_negative or max(when, *map(abs, values)) > _FURTHEST:
                raise InputError(f"{path}, line {number}: a time, a place or a speed is out of range")
            commands[int(node)].append((when, axis or "", values))
        elif line and not line.startswith("#") and "$god_" not in line:
            example = '$ns_ at 1.5 "$node_(0) setdest 20 30 2"'
            raise InputError(f"{path}, line {number}: `{line[:60]}` is no movement, such as `{example}`")
    if not commands:
        raise InputError(f"{path}: has no node")
    nodes = sorted(commands)
    ways = [list(_ns2_waypoints(path, node, commands[node])) for node in nodes]
    table = np.array([waypoint for way in ways for waypoint in way])
    owners = np.repeat(np.arange(len(nodes)), list(map(len, ways)))
    return list(map(str, nodes)), Motion(owners, table[:, 0], table[:, 1 : 4 if table[:, 3].any() else 3])


def _ns2_waypoints(path: Path, node: int, commands: list[Command]) -> Iterator[tuple[float, ...]]:
    """A command takes over from wherever the one before has brought the node. `set` makes it jump."""
    commands.sort(key=lambda command: command[0])
    first = {axis: values[0] for time, axis, values in commands if axis and time <= 0}
    if not first.keys() >= {"X", "Y"}:
        raise InputError(f"{path}: node {node} has no first position, `$node_({node}) set X_` and `Y_`")
    x, y, z, now = first["X"], first["Y"], first.get("Z", 0.0), 0.0
    aim_x, aim_y, speed = x, y, 0.0
    yield now, x, y, z
    for time, axis, values in [*commands, (FOR_EVER, "", (0, 0, 0))]:
        if time > now:
            needed = math.hypot(aim_x - x, aim_y - y) / speed if speed else math.inf
            if now + needed < time:
                x, y, speed = aim_x, aim_y, 0.0
                yield now + needed, x, y, z
            elif speed:
                share = (time - now) / (needed or 1)
                x, y = x + share * (aim_x - x), y + share * (aim_y - y)
            now = time
            yield now, x, y, z
        if not axis:
            aim_x, aim_y, speed = values
        elif time > 0:
            (x, y, z), speed = ({"X": x, "Y": y, "Z": z} | {axis: values[0]}).values(), 0.0
            yield now, x, y, z
