"""A paper's table: means over seeds with their intervals, and the best of each column in bold."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from dflsim.errors import InputError
from dflsim.report.facets import bias_caveat, lacking, listed, seeds_note, selection_note, shortfall
from dflsim.report.names import Labels, Notation, direction
from dflsim.report.sheet import spans_decades
from dflsim.report.statistics import Mean, mean_over_seeds
from dflsim.report.study import Result, Study, Where, finals
from dflsim.report.tables import Cell, Column, Table
from dflsim.results.sweep import Label, SweepResult

Keys = str | Sequence[str] | None
Best = Literal["max", "min", "none"] | None

DIRECTIONS = {"max": 1, "min": -1, "none": 0}


class Entry(NamedTuple):
    labels: dict[str, Label]
    metric: str
    runs: pd.DataFrame
    mean: Mean

    @property
    def is_short(self) -> bool:
        """Whether it lacks some runs. A figure that none of its complete runs can know is only empty."""
        is_unknown = not self.mean.seeds and (self.runs["status"] == "complete").all()
        if is_unknown and not self.metric.endswith("_to_target"):
            return False
        return self.mean.seeds < len(self.runs)


def _as_list(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys or [])


def table(
    result: Result,
    metric: Keys = None,
    rows: Keys = None,
    columns: Keys = None,
    *,
    where: Where = None,
    labels: Labels = None,
    decimals: int | None = None,
    best: Best = None,
) -> Table:
    """Means of one or more numeric columns of runs.csv, such as `78.4 ± 0.8`.

    `rows` and `columns` name axes. Any other axis that varies splits the rows into blocks, so that a mean is
    over seeds and nothing else. `best` says which end is bold, for a figure that dflsim does not know.
    """
    down, across = _as_list(rows), _as_list(columns)
    tuning = isinstance(result, SweepResult) and bool({*down, *across} & set(result.tuned))
    study = Study(result, where, all_settings=tuning, labels=labels)
    for axis in (named := down + across):
        study.require_axis(axis)
        if named.count(axis) > 1:
            raise InputError(f"rows and columns name {axis} twice")
    if best is not None and best not in DIRECTIONS:
        raise InputError(f"best: must be max, min or none, not {best!r}")
    if decimals is not None and not (isinstance(decimals, int) and 0 <= decimals <= 15):
        raise InputError(f"decimals: must be a whole number from 0 to 15, not {decimals!r}")
    return means_table(study, _as_list(metric) or [study.headline], down, across, decimals, best)


def means_table(
    study: Study,
    metrics: list[str],
    down: list[str],
    across: list[str],
    decimals: int | None = None,
    best: Best = None,
    most_unsorted: float = np.inf,
) -> Table:
    """With more than `most_unsorted` rows, they are sorted by the first figure, the best first."""
    for metric in metrics:
        study.require(metric)
    others = [axis for axis in study.conditions if axis not in down + across]
    down = [*filter(study.varies, others), *down]
    down += [axis for axis in study.method_axes if axis not in down + across]
    lines, heads = list(study.split(study.runs, down)), list(study.split(study.runs, across))
    grid = [
        [
            Entry(line | head, metric, shared, mean_over_seeds(finals(shared, metric)))
            for metric in metrics
            for head, below in heads
            for shared in [runs[runs.index.isin(below.index)]]
        ]
        for line, runs in lines
    ]
    order = ""
    if len(grid) > most_unsorted:
        sign = direction(metrics[0]) or 1
        grid.sort(key=lambda row: np.nan_to_num(-sign * row[0].mean.value, nan=np.inf))
        order = f"Rows are sorted by {study.names.in_prose(metrics[0])}, the best first."

    # Only methods compete, unless the rows hold none.
    apart = [axis for axis in down if axis not in study.method_axes] if {*down} & {*study.method_axes} else []
    entries = [entry for row in grid for entry in row]
    cells = [
        _column(study, column, apart, _typical(entries, column[0].metric), decimals, best)
        for column in zip(*grid, strict=True)
    ]
    names = study.names
    stubs = [[Cell(names.value(row[0].labels[axis])) for axis in down] for row in grid]
    body = [[*stub, *row] for stub, row in zip(stubs, zip(*cells, strict=True), strict=True)]
    titles = [Column(names(axis)) for axis in down]
    for entry in grid[0]:
        values = " / ".join(names.value(entry.labels[axis]) for axis in across)
        group = " / ".join(map(names, across))
        if len(metrics) > 1:
            group = f"{names(entry.metric)} by {' / '.join(map(names.in_prose, across))}"
        titles.append(Column(values, True, group) if across else Column(names(entry.metric), True))
    frame = pd.DataFrame(
        entry.labels | dict(zip(("figure", "mean", "±", "seeds"), (entry.metric, *entry.mean), strict=True))
        for entry in entries
    )
    fixed = [axis for axis in others if axis not in down]
    notes = [
        f"{names(metrics[0])}." if across and len(metrics) == 1 else "",
        *(f"At {each.phrase}." for each in study.settings(fixed) if each.labels),
        seeds_note(entry.mean.seeds for entry in entries if entry.mean.seeds),
        _bold_note(study, apart) if any(cell.bold for column in cells for cell in column) else "",
        order,
        selection_note(study, study.runs),
        _shortfalls(study, entries),
        "‡ rests on a provisional choice." if study.is_provisional(study.runs) else "",
        *(bias_caveat(study, metric) for metric in metrics),
    ]
    return Table(titles, body, frame, len(down), " ".join(filter(None, notes)))


def _typical(entries: list[Entry], metric: str) -> float | None:
    """The size that sets the digits of all the figure's cells, or None if they differ too much for that."""
    sizes = np.abs([entry.mean.value for entry in entries if entry.metric == metric and entry.mean.seeds])
    return float(np.median(sizes[sizes > 0])) if sizes.any() and not spans_decades(sizes) else None


def _column(
    study: Study,
    entries: Sequence[Entry],
    apart: list[str],
    typical: float | None,
    decimals: int | None,
    best: Best,
) -> list[Cell]:
    """Means that print alike are bold together."""
    metric = entries[0].metric
    sign = direction(metric) if best is None else DIRECTIONS[best]
    blocks: dict[tuple[Label, ...], list[float]] = {}
    for entry in entries:
        if entry.mean.seeds and not entry.is_short:
            blocks.setdefault(tuple(entry.labels[axis] for axis in apart), []).append(entry.mean.value)
    cells = []
    for entry in entries:
        value, margin, seeds = entry.mean
        written = Notation.of(metric, typical or value, decimals)
        rivals = blocks.get(tuple(entry.labels[axis] for axis in apart), [])
        competes = bool(sign and seeds) and not entry.is_short and len(set(map(written, rivals))) > 1
        marks = ("†" if entry.is_short else "") + ("‡" if study.is_provisional(entry.runs) else "")
        leads = competes and written(value) == written(max(rivals) if sign > 0 else min(rivals))
        cells.append(Cell(written(value, margin) + marks, leads))
    return cells


def _bold_note(study: Study, apart: list[str]) -> str:
    blocks = f" at each {' and '.join(map(study.names.in_prose, apart))}" if apart else ""
    return f"Bold is the best mean of a column{blocks}, significant or not."


def _shortfalls(study: Study, entries: list[Entry]) -> str:
    phrases = [
        ", ".join(study.names.value(label) for label in entry.labels.values() if label != "")
        + f": {shortfall(entry.runs, entry.mean.seeds, lacking(entry.metric))}"
        for entry in entries
        if entry.is_short
    ]
    return f"† lacks some runs, and is never bold ({listed(phrases, '; ')})." if phrases else ""
