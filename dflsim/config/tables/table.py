"""What headings and cells mean: other spellings, units and decimal commas."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.errors import InputError

SHARE = {"%": 0.01, "percent": 0.01, "pct": 0.01}
SECONDS = {
    "s": 1,
    "sec": 1,
    "seconds": 1,
    "ms": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "ns": 1e-9,
    "min": 60,
    "h": 3600,
}
BITS_PER_SECOND = {
    prefix + unit: 1000.0**power
    for power, prefix in enumerate(["", "k", "m", "g"])
    for unit in ("bps", "bit/s")
}
METRES = {"m": 1, "cm": 0.01, "km": 1000}

Columns = Mapping[str, Iterable[str]]
"""Each column's name, with its other spellings. Case, spaces and punctuation do not count."""

_UNIT = "|".join([*SHARE, *SECONDS, *BITS_PER_SECOND, *METRES])
_HEADING_WITH_UNIT = re.compile(rf"(.+?)(?:[ _-]*[(\[](.+)[)\]]|[ _-]+({_UNIT})|(%))")
_NUMBER_WITH_UNIT = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf)\s*(\D*)")


def squeezed(heading: str) -> str:
    """A heading without its case, spaces and punctuation."""
    return re.sub(r"[\s_.:#-]", "", heading.lower())


def split_unit(heading: str) -> tuple[str, str]:
    """A heading's words and its unit, which is '' where it has none."""
    parts = _HEADING_WITH_UNIT.fullmatch(heading.lower())
    return (parts[1], (parts[2] or parts[3] or parts[4]).strip()) if parts else (heading, "")


def match_heading(heading: str, columns: Columns) -> tuple[str, str] | None:
    """The column that a heading names, and its unit: 'Delay (ms)' gives ('latency', 'ms')."""
    known = {squeezed(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    words, unit = split_unit(heading)
    return (known[squeezed(words)], unit) if squeezed(words) in known else None


def is_number(cell: str) -> bool:
    parts = _NUMBER_WITH_UNIT.fullmatch(cell.lower())
    return parts is not None and parts[2] in ("", "%")


@dataclass(frozen=True)
class Table:
    """Cells as text. The frame's index says where each row is: its line, or words such as 'link a -> b'."""

    path: Path | str
    cells: pd.DataFrame
    units: Mapping[str, str]
    """The recognised columns, each with the unit in its heading or ''. Others keep their headings."""

    @classmethod
    def recognise(cls, path: Path | str, cells: pd.DataFrame, columns: Columns) -> "Table":
        """Gives the columns their standard names."""
        headings: dict[str, str] = {}
        units = {}
        for heading in cells.columns:
            name, unit = match_heading(heading, columns) or (heading, None)
            if name in headings:
                raise InputError(
                    f"{path}: columns '{headings[name]}' and '{heading}' are both {name}; keep one"
                )
            headings[name] = heading
            if unit is not None:
                units[name] = unit
        return cls(path, cells.set_axis(list(headings), axis=1), units)

    def __contains__(self, column: str) -> bool:
        return column in self.cells.columns

    def __len__(self) -> int:
        return len(self.cells)

    def place(self, row: int) -> str:
        label = self.cells.index[row]
        return label if isinstance(label, str) else f"line {label}"

    def error(self, row: int, cause: str) -> InputError:
        """The error for the row at this position."""
        return InputError(f"{self.path}, {self.place(row)}: {cause}")

    def text(self, column: str) -> list[str]:
        """The column's cells, none of which may be empty."""
        cells: list[str] = self.cells[column].tolist()
        if "" in cells:
            raise self.error(cells.index(""), f"{column} is empty")
        return cells

    def numbers(
        self,
        column: str,
        low: float = -math.inf,
        high: float = math.inf,
        units: Mapping[str, float] | None = None,
        empty: float | None = None,
    ) -> NDArray[np.float64]:
        """The column as numbers from `low` to `high`. Empty cells count as `empty`, or are refused."""
        codes, distinct = pd.factorize(self.cells[column])
        values = np.empty(len(distinct))
        marks = ",." if any("." in cell for cell in distinct) and self._has_decimal_commas() else ","
        for code, cell in enumerate(distinct):
            try:
                if empty is not None and cell.lower() in ("", str(empty)):
                    values[code] = empty
                    continue
                values[code] = value = _number(cell, self.units.get(column, ""), units or {}, high, marks)
                if not low <= value <= high or math.isinf(value):
                    limits = (
                        f"from {low:g} to {high:g}" if high < math.inf else f"finite and at least {low:g}"
                    )
                    hint = " (for per cent, write 30% or put % in the heading)" if units is SHARE else ""
                    raise ValueError(f"must be {limits}, not {cell}{hint}")
            except ValueError as error:
                raise self.error(int(np.argmax(codes == code)), f"{column} {error}") from None
        return values[codes]

    def _has_decimal_commas(self) -> bool:
        return any("," in cell and is_number(cell) for cell in pd.unique(self.cells.to_numpy().ravel()))

    def integers(self, column: str, low: float = 0, high: float = 2**53) -> NDArray[np.int64]:
        values = self.numbers(column, low, high)
        for row in np.flatnonzero(values % 1)[:1]:
            raise self.error(int(row), f"{column} must be a whole number, not {values[row]:g}")
        return values.astype(np.int64)


def _number(cell: str, heading_unit: str, units: Mapping[str, float], high: float, marks: str) -> float:
    """`marks` are those that may be grouping thousands, and so make a number such as 1,500 unclear."""
    parts = _NUMBER_WITH_UNIT.fullmatch(cell.lower())
    if not parts:
        raise ValueError(f"'{cell}' is not a plain number, such as 1500 or 0.3" if cell else "is empty")
    digits, unit = parts[1], parts[2] or heading_unit
    if unit and unit not in units:
        choices = f"use {', '.join(units)} or none" if units else "write a plain number"
        raise ValueError(f"'{cell}' is in the unknown unit '{unit}'; {choices}")
    scale = units.get(unit, 1)
    grouped = re.fullmatch(rf"([1-9]\d{{0,2}})[{marks}](\d{{3}})", digits)
    if grouped and int(whole := grouped[1] + grouped[2]) * scale <= high:
        raise ValueError(
            f"'{cell}' could be {whole} or {grouped[1]}.{grouped[2]}; write {whole}, or add a last 0"
        )
    value = float(digits.replace(",", "."))
    # Dividing makes 35% exactly the float that 0.35 is.
    return value * scale if scale >= 1 else value / round(1 / scale)
