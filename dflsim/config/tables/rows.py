"""From a file to rows of cells, and to the table under their header."""

import csv
import gzip
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from dflsim.config.tables.table import Columns, Table, match_heading
from dflsim.errors import InputError

MAX_FILE_BYTES = 64_000_000
"""The most that a text file may hold, after decompression."""
HEADER_ROWS = 30
"""How far down a header is looked for."""

_SPACED_NUMBERS = re.compile(r"(?=.* )\w+([ \t]+-?\d+([.,]\d+)?){2,}")
_COMMENT = re.compile(r"\s*[#%](?!N/A|REF!|VALUE!)")
"""A spreadsheet's error in a first cell is data gone wrong, not a comment."""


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


@dataclass(frozen=True)
class Rows:
    """A file's rows of cells by line number, before anything is known of a header."""

    path: Path
    data: dict[int, list[str]]
    comments: dict[int, list[str]]

    @classmethod
    def split(cls, path: Path, text: str) -> "Rows":
        lines = [line.replace('"', "") if _COMMENT.match(line) else line for line in text.splitlines()]
        separator = _separator(lines)
        if separator == " ":
            lines = [" ".join(line.split(" # ")[0].split()) for line in lines]
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = cls(path, {}, {})
        line = 1
        try:
            for cells in reader:
                if reader.line_num > line and "".join(lines[line - 1 : reader.line_num]).count('"') % 2:
                    raise csv.Error("a quotation mark is not closed")
                cells = [cell.strip() for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and _COMMENT.match(cells[0]):
                    first = cells[0].lstrip("#% ")
                    rows.comments[line] = [first, *cells[1:]] if first or separator != " " else cells[1:]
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
        top = list(islice(self.data.items(), HEADER_ROWS))
        # numpy and SNAP write the header as the last comment above the data.
        commented = [row for row in self.comments.items() if row[0] < top[0][0]][-1:]
        for line, header in top + [row for row in commented if len(row[1]) == len(top[0][1])]:
            named = {match[0] for cell in header[:100] if (match := match_heading(cell, columns))}
            if named.issuperset(required):
                below = {at: cells for at, cells in self.data.items() if at > line and cells != header}
                if line in self.data and self._are_also_values(header, line):
                    raise InputError(
                        f"{self.path}, line {line}: {header} could be the header or a row of node names; "
                        "start the file with a header that spells out its columns"
                    )
                return Table.recognise(self.path, Rows(self.path, below, {}).frame(header), columns)
        return None

    def _are_also_values(self, header: list[str], line: int) -> bool:
        """Headings of one letter, such as u and v, may as well be the names of nodes."""
        letters = set(header[:2]) if all(len(cell) == 1 for cell in header[:2]) else set()
        return bool(letters) and any(letters & {*cells} for at, cells in self.data.items() if at != line)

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
    """The first of the usual separators that half of the rows hold, judged well below any title."""
    filled = list(islice((line for line in lines if line.strip() and not _COMMENT.match(line)), 200))
    sample = [re.sub(r'"[^"]*"', "x", line.strip(" ")) for line in filled[len(filled) // 2 :]]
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
