"""A table in which every column has a known meaning."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.config.tables.text import note
from dflsim.config.tables.units import SHARE, Units, is_number, parse_number, split_unit
from dflsim.errors import InputError, suggestion

Floats = NDArray[np.float64]
Columns = Mapping[str, Iterable[str]]
"""Each column's name, with its other spellings. Case, spaces and punctuation do not count.

The spellings of `ignore` are passed over in silence, and those of `unused` with a warning.
"""
Meanings = Mapping[str, str]
"""What the user says that headings mean, such as {rtt: 'latency (ms)', rssi: 'ignore'}."""

ROW_LABELS = ("column 1", "Unnamed: 0")
"""The headings of the index that pandas and R write in front of a table."""
_NUMERIC = re.compile(r"[-+\u2212<>]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?\D{0,7}")
_HINT_OF_A_UNIT = re.compile(r"(?i)byte|milli|micro|msec|ms$|bps")


def spellings(**columns: str) -> dict[str, list[str]]:
    return {name: others.split() for name, others in columns.items()}


def squeezed(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return re.sub(r"[\s_.:#-]", "", heading.lower())


def match_heading(heading: str, columns: Columns, meanings: Meanings) -> tuple[str, str]:
    """The column that a heading names, or '', and its unit: 'Delay (ms)' gives ('latency', 'ms')."""
    known = {squeezed(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    words, unit = split_unit(heading)
    for given, meaning in meanings.items():
        if squeezed(given) in (squeezed(heading), squeezed(words)):
            name, stated_unit = match_heading(meaning, {"ignore": [], **columns}, {})
            if not name:
                raise InputError(f"columns: '{meaning}' is unknown; {suggestion(meaning, columns)}")
            # A heading such as rttms is taken whole as the unit, which is then known or refused.
            return name, stated_unit or unit or (heading if _HINT_OF_A_UNIT.search(heading) else "")
    whole = known.get(squeezed(heading))
    return (whole, "") if whole else (known.get(squeezed(words), ""), unit)


@dataclass(frozen=True)
class Table:
    """Cells as text. The frame's index says where each row is: its line, or words such as 'link a -> b'."""

    path: Path | str
    cells: pd.DataFrame
    units: Mapping[str, str]
    """The recognised columns, each with the unit in its heading or ''. Unused ones keep their headings."""

    @classmethod
    def recognise(cls, path: Path | str, cells: pd.DataFrame, columns: Columns, meanings: Meanings) -> Self:
        """Gives the columns their standard names, and refuses one of numbers that has no meaning."""
        for given in meanings:
            if not any(match_heading(heading, {}, {given: "ignore"})[0] for heading in cells.columns):
                raise InputError(f"{path}: has no column '{given}'; {suggestion(given, cells.columns)}")
        kept: dict[str, pd.Series] = {}
        units = {}
        for heading, column in sorted(cells.items(), key=lambda item: item[0] in ROW_LABELS):
            name, unit = match_heading(heading, columns, meanings)
            if name == "ignore" or (heading in ROW_LABELS and (not name or name in kept)):
                continue
            if name in kept:
                fix = f"keep one, or set `columns: {{{heading}: ignore}}`"
                raise InputError(f"{path}: '{kept[name].name}' and '{heading}' are both {name}; {fix}")
            if name and name != "unused":
                kept[name], units[name] = column, unit
            elif (filled := set(column) - {""}) and not _only_marks_links(heading, filled):
                if not name and any(map(_NUMERIC.fullmatch, filled)):
                    raise _unclear(path, heading, [name for name in columns if name not in kept])
                kept[heading] = column
        if unused := [heading for heading in kept if heading not in units]:
            note(path, f"not used: {', '.join(unused)}; `columns` can give each a meaning, or ignore it")
        return cls(path, pd.DataFrame(kept, dtype=object), units)

    def __contains__(self, column: str) -> bool:
        return column in self.units

    def __len__(self) -> int:
        return len(self.cells)

    def place(self, row: int) -> str:
        label = self.cells.index[row]
        return label if isinstance(label, str) else f"line {label}"

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """The error for the row at this position."""
        return InputError(f"{self.path}, {self.place(int(row))}: {cause}")

    def text(self, column: str) -> list[str]:
        """The column's cells, none of which may be empty."""
        cells: list[str] = self.cells[column].tolist()
        if "" in cells:
            raise self.error(cells.index(""), f"{column} is empty")
        return cells

    def numbers(self, name: str, units: Units, low: float, high: float, empty: float | None = None) -> Floats:
        """The column as numbers from `low` to `high`. Empty cells count as `empty`, or are refused."""
        codes, cells = pd.factorize(self.cells[name])
        texts = pd.Series(cells, dtype="string[pyarrow]")
        decimal_commas = ("," in cell and is_number(cell) for cell in self.cells.to_numpy().flat)
        marks = ",." if texts.str.contains(".", regex=False).any() and any(decimal_commas) else ","
        blank = cells.isin([] if empty is None else ["", "inf", "Inf"] if empty == math.inf else [""])
        # Plain numbers are converted together. One of them also goes the slow way, to find their scale.
        plain = texts.str.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?").to_numpy(bool) & (marks == ",")
        values, scales = np.zeros(len(cells)), np.ones(len(cells))
        for at in [*np.flatnonzero(plain)[:1], *np.flatnonzero(~plain & ~blank)]:
            try:
                values[at], scales[at] = parse_number(cells[at], self.units[name], units, high, marks)
            except ValueError as error:
                raise self.error(np.argmax(codes == at), f"{name} {error}") from None
        values[plain], scales[plain] = cells[plain].astype(float), scales[plain][:1]
        # Dividing makes 35% exactly the float that 0.35 is.
        values = values * np.maximum(scales, 1) / np.maximum(np.round(1 / scales), 1)
        for at in np.flatnonzero(~blank & ((values < low) | (values > high) | np.isinf(values)))[:1]:
            least = f" and at least {low:g}" if low > -math.inf else ""
            limits = f"from {low:g} to {high:g}" if high < math.inf else f"finite{least}"
            hint = " (for per cent, write 30% or put % in the heading)" if units is SHARE else ""
            raise self.error(np.argmax(codes == at), f"{name} must be {limits}, not {cells[at]}{hint}")
        values[blank] = empty
        return values[codes]


def _only_marks_links(heading: str, cells: set[str]) -> bool:
    """Graph tools give every link of an unweighted graph the weight 1."""
    return squeezed(heading) == "weight" and all(re.fullmatch(r"1([.,]0*)?([eE]\+0+)?", one) for one in cells)


def _unclear(path: Path | str, heading: str, names: list[str]) -> InputError:
    names = [name for name in names if name not in ("ignore", "unused")]
    meant = difflib.get_close_matches(squeezed(split_unit(heading)[0]), names, 1, 0.75)
    doubt = f"did you mean '{meant[0]}'?" if meant else f"it could be {', '.join([*names, 'or none'])}."
    fix = f"Rename it, or say which, or ignore it, as in `columns: {{{heading}: {[*meant, 'ignore'][0]}}}`"
    return InputError(f"{path}: column '{heading}' is unclear: {doubt} {fix}")
