"""Tables as people save them: any usual separator, a title above the header, decimal commas, units."""

import csv
import gzip
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.errors import InputError

MAX_FILE_BYTES = 64_000_000
"""The most that a text file may hold, after decompression."""
HEADER_ROWS = 30
"""How far down a header is looked for."""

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
_SPACED_NUMBERS = re.compile(r"\w+( +-?\d+(,\d+)?){2,}")
_COMMENT = ("#", "%")


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, which is gzipped if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path}: holds more than the limit of {MAX_FILE_BYTES // 10**6} MB of text")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; from a spreadsheet, save it as 'CSV UTF-8'") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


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
        for code, cell in enumerate(distinct):
            try:
                if empty is not None and cell.lower() in ("", str(empty)):
                    values[code] = empty
                    continue
                values[code] = value = _number(cell, self.units.get(column, ""), units or {}, high)
                if not low <= value <= high or math.isinf(value):
                    limits = (
                        f"from {low:g} to {high:g}" if high < math.inf else f"finite and at least {low:g}"
                    )
                    hint = " (for per cent, write 30% or put % in the heading)" if units is SHARE else ""
                    raise ValueError(f"must be {limits}, not {cell}{hint}")
            except ValueError as error:
                raise self.error(int(np.argmax(codes == code)), f"{column} {error}") from None
        return values[codes]

    def integers(self, column: str, low: float = 0, high: float = 2**53) -> NDArray[np.int64]:
        values = self.numbers(column, low, high)
        for row in np.flatnonzero(values % 1)[:1]:
            raise self.error(int(row), f"{column} must be a whole number, not {values[row]:g}")
        return values.astype(np.int64)


def _number(cell: str, heading_unit: str, units: Mapping[str, float], high: float) -> float:
    parts = _NUMBER_WITH_UNIT.fullmatch(cell.lower())
    if not parts:
        raise ValueError(f"'{cell}' is not a plain number, such as 1500 or 0.3" if cell else "is empty")
    digits, unit = parts[1], parts[2] or heading_unit
    if unit and unit not in units:
        choices = f"use {', '.join(units)} or none" if units else "write a plain number"
        raise ValueError(f"'{cell}' is in the unknown unit '{unit}'; {choices}")
    scale = units.get(unit, 1)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits) and float(digits.replace(",", "")) * scale <= high:
        raise ValueError(
            f"'{cell}' could be {digits.replace(',', '')} or {digits.replace(',', '.')}; write which"
        )
    value = float(digits.replace(",", "."))
    # Dividing makes 35% exactly the float that 0.35 is.
    return value * scale if scale >= 1 else value / round(1 / scale)


@dataclass(frozen=True)
class Rows:
    """A file's rows of cells by line number, before anything is known of a header."""

    path: Path
    data: dict[int, list[str]]
    comments: dict[int, list[str]]

    @classmethod
    def split(cls, path: Path, text: str) -> "Rows":
        lines = text.splitlines()
        separator = _separator(lines)
        spaced = separator == " "
        reader = csv.reader(
            (" ".join(line.split(" # ")[0].split()) for line in lines) if spaced else lines,
            delimiter=separator,
            skipinitialspace=True,
        )
        rows = cls(path, {}, {})
        line = 1
        try:
            for cells in reader:
                if reader.line_num > line and not any(cells[1:-1]) and separator in cells[-1]:
                    raise csv.Error("a quotation mark is not closed")
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and cells[0].startswith(_COMMENT):
                    first = cells[0].lstrip("#% ")
                    rows.comments[line] = [first, *cells[1:]] if first else cells[1:]
                elif cells:
                    rows.data[line] = cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if not rows.data:
            raise InputError(f"{path}: the file has no rows")
        return rows

    def under_header(self, columns: Columns, required: Sequence[str]) -> Table | None:
        """The table below the first row that names all the required columns, if a row does."""
        top = [row for row, _ in zip(self.data.items(), range(HEADER_ROWS), strict=False)]
        # numpy and SNAP write the header as the last comment above the data.
        commented = [row for row in self.comments.items() if row[0] < top[0][0]][-1:]
        for line, header in top + [row for row in commented if len(row[1]) == len(top[0][1])]:
            named = {match[0] for cell in header[:100] if (match := match_heading(cell, columns))}
            if named.issuperset(required):
                below = {at: cells for at, cells in self.data.items() if at > line and cells != header}
                return Table.recognise(self.path, Rows(self.path, below, {}).frame(header), columns)
        return None

    def frame(self, header: Sequence[str]) -> pd.DataFrame:
        """All rows under these headings, less the columns with neither a heading nor a value."""
        if not self.data:
            raise InputError(f"{self.path}: there are no rows under the header")
        for line, cells in self.data.items():
            if len(cells) > len(header):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values for the {len(header)} columns "
                    f"{', '.join(header)}; name each column, and quote values that hold the separator"
                )
        padded = [cells + [""] * (len(header) - len(cells)) for cells in self.data.values()]
        headings = [heading or f"column {at + 1}" for at, heading in enumerate(header)]
        frame = pd.DataFrame(padded, index=list(self.data), columns=headings, dtype=object)
        return frame.iloc[:, [at for at, heading in enumerate(header) if heading or frame.iloc[:, at].any()]]


def _separator(lines: list[str]) -> str:
    """The first of the usual separators that half of the last rows hold, since titles are at the top."""
    filled = [
        line.strip(" ") for line in lines[-200:] if line.strip() and not line.lstrip().startswith(_COMMENT)
    ]
    sample = [re.sub(r'"[^"]*"', "x", line) for line in filled]
    if sample and all(map(_SPACED_NUMBERS.fullmatch, sample)):
        return " "
    return next((mark for mark in ";\t|," if 2 * sum(mark in line for line in sample) >= len(sample)), " ")


def read_table(
    path: Path, columns: Columns, required: Sequence[str], headerless: Sequence[str] = ()
) -> Table:
    """The table in a file. A file with no header has the columns `headerless`, if any are given."""
    rows = Rows.split(path, read_text(path))
    table = rows.under_header(columns, required)
    if table is not None:
        return table
    if headerless:
        return Table.recognise(path, rows.frame(headerless), columns)
    line, cells = next(iter(rows.data.items()))
    raise InputError(
        f"{path}: no header names the columns {', '.join(required)}; line {line} has {cells[:8]}"
    )
