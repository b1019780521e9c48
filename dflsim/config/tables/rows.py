"""From a file's text to rows of cells, and to the table under their header."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dflsim.config.tables.table import Columns, Meanings, Table, match_heading
from dflsim.config.tables.text import MAX_FILE_BYTES, read_text
from dflsim.config.tables.units import is_number
from dflsim.errors import InputError

HEADER_ROWS = 30
"""How far down a header is looked for."""

_COMMENT = re.compile(r'\s*"?(?:%|#(?![^\sa-z,;|]+[,;|\t]))')
"""A first cell such as #DIV/0! or #NV is a spreadsheet's error in some language, and no comment."""
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
Header = tuple[int, list[str]]
"""The row at which the data start, and the headings."""


@dataclass(frozen=True)
class Rows:
    """A file's rows as a rectangle of text, before anything is known of a header."""

    path: Path
    cells: np.ndarray
    lines: np.ndarray
    comment: list[str]
    """The cells of the last comment above the rows, which is where numpy and SNAP write the header."""

    @classmethod
    def split(cls, path: Path, text: str) -> Rows:
        written = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).splitlines(keepends=True)
        lines = ["" if _COMMENT.match(line) else line for line in written]
        mark = _separator(lines, ".csv" in path.name.lower())
        if mark == " ":
            lines = [" ".join(line.split(" # ")[0].split()) for line in lines]
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        try:
            rows: list[Any] = [(reader.line_num, *map(str.strip, cells)) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; is a quotation mark open?") from None
        if len(rows) < len(lines) and "".join(lines).count('"') % 2:
            line = next(at for at, line in enumerate(lines, 1) if line.count('"') % 2)
            raise InputError(f"{path}, line {line}: a quotation mark is not closed")
        if not (rows := [row for row in rows if any(row[1:])]):
            raise InputError(f"{path}: the file has no rows")
        if len(rows) * max(map(len, rows)) > MAX_FILE_BYTES:
            raise InputError(f"{path}: as a table it is past the limit of {MAX_FILE_BYTES:,} cells")
        above = ["", *filter(_COMMENT.match, written[: rows[0][0] - 1])][-1].lstrip('#%" ')
        comment = [cell.strip() for cell in above.split(mark.strip(" ") or None)]
        cells = np.array(list(zip_longest(*rows, fillvalue="")), object).T
        return cls(path, cells[:, 1:], cells[:, 0].astype(np.int64), comment)[:]

    def __getitem__(self, kept: slice | np.ndarray) -> Rows:
        """These rows, without the empty columns at their right."""
        width = np.flatnonzero((self.cells[kept] != "").any(axis=0)).max(initial=0) + 1
        return replace(self, cells=self.cells[kept, :width], lines=self.lines[kept])

    def row(self, at: int | np.integer) -> list[str]:
        cells = self.cells[at]
        return cells[: np.flatnonzero(cells != "").max(initial=0) + 1].tolist()

    def error(self, at: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[at]}: {cause}")

    def header(self, columns: Columns, required: Sequence[str], meanings: Meanings) -> Header | None:
        """The first row that names all the required columns, if one does."""
        headers = [(at + 1, self.row(at)) for at in range(min(HEADER_ROWS, len(self.lines)))]
        if len(self.comment) == len(self.row(0)):
            headers.append((0, self.comment))
        for start, header in headers:
            if {match_heading(cell, columns, meanings)[0] for cell in header[:100]}.issuperset(required):
                return start, header
        return None

    def under(self, columns: Columns, required: Sequence[str], meanings: Meanings) -> pd.DataFrame:
        """The rows below the header."""
        if not (found := self.header(columns, required, meanings)):
            cause = f"no header names the columns {', '.join(required)}; `columns` can say which is which"
            raise self.error(0, f"has {self.row(0)[:8]}, and {cause}")
        start, header = found
        below = self[start:]
        # Files that were joined end to end repeat the header.
        again = pd.Index(below.cells[:, 0]).isin(header)
        for at in np.flatnonzero(again):
            again[at] = sorted(below.row(at)) == sorted(header)
            if again[at] and below.row(at) != header:
                raise below.error(at, "this could be the header again, in another order; use one order")
        others = chain(self.cells[: start - 1].flat, below.cells[~again].flat)
        if start and all(len(cell) == 1 for cell in header[:2]) and not {*header[:2]}.isdisjoint(others):
            raise self.error(start - 1, f"{header} could be the header or node names; spell out the headings")
        return below[~again].frame(header)

    def frame(self, header: Sequence[str]) -> pd.DataFrame:
        """All rows under these headings. A column with no heading is called `column 1` and so on."""
        if not len(self.lines):
            raise InputError(f"{self.path}: there are no rows under the header")
        for at in np.flatnonzero((self.cells[:, len(header) :] != "").any(axis=1))[:1]:
            cause = f"{len(self.row(at))} values for the {len(header)} columns {', '.join(header)}"
            raise self.error(at, f"{cause}; name each column, and quote values that hold the separator")
        cells = np.pad(self.cells, [(0, 0), (0, len(header) - self.cells.shape[1])], constant_values="")
        headings = [heading or f"column {at + 1}" for at, heading in enumerate(header)]
        frame = pd.DataFrame(cells, self.lines, headings, dtype=object)
        return frame.loc[:, (cells != "").any(axis=0) | (np.array(header) != "")]


def _separator(lines: list[str], is_csv: bool) -> str:
    """The first of the usual separators that half of the rows hold, judged well below any title."""
    top = [re.sub(r'"[^"]*"', "x", line.strip(" \r\n")) for line in islice(filter(str.strip, lines), 200)]
    sample = top[len(top) // 2 :]
    mark = next((mark for mark in ";\t|," if 2 * sum(mark in line for line in sample) >= len(sample)), " ")
    if is_csv or not all(" " in line for line in top if mark in line):
        return mark
    # Between spaces, commas can be part of names or decimals.
    cells = {by: [cell.strip() for line in sample for cell in line.split(by)] for by in (mark, " ")}
    return max(cells, key=lambda by: sum(is_number(cell) and cell[-1] != mark for cell in cells[by]))


def read_table(path: Path, columns: Columns, required: Sequence[str], meanings: Meanings) -> Table:
    """The table in a file. Where one column is all that is required, it needs no header."""
    rows = Rows.split(path, read_text(path))
    bare = len(required) == 1 and not rows.header(columns, required, meanings)
    cells = rows.frame(required) if bare else rows.under(columns, required, meanings)
    return Table.recognise(path, cells, columns, meanings)
