"""A table in a CSV or Parquet file."""

import csv
import gzip
import warnings
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from dflsim.components import InputFile
from dflsim.errors import InputError
from dflsim.learning.datasets.own import OwnFiles, TestRows, naming
from dflsim.learning.own.frames import CLIENTS, LABELS, Columns
from dflsim.learning.own.given import Given, squeezed

HEADER_LINES = 30
"""How far down the header is looked for."""

_SEPARATORS = ",;\t|"
_DECIMAL_COMMA = r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+([eE][-+]?\d+)?"
"""A number such as 0,5. The comma of 1,500 might group thousands, so it tells nothing."""


class TableFile(Columns, OwnFiles, kind="table"):
    """A CSV or Parquet file with a row for each example. Its name alone also selects it."""

    path: InputFile
    """The file: all rows, or the training rows if `test` is a file."""
    test: TestRows | None = None
    """A file of test rows, or the share of each client's rows to test on (0.2 if nothing says)."""
    validation: InputFile | None = None
    """A file of validation rows."""

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""

    def _parts(self) -> dict[str, Path]:
        parts = {"train": self.path, "val": self.validation, "test": self.test}
        return {part: path for part, path in parts.items() if isinstance(path, Path)}

    def _files(self) -> list[Path]:
        return list(self._parts().values())

    def _gather(self) -> Given:
        frames, parts = {}, self._parts()
        for part, path in parts.items():
            with naming(path):
                frames[part] = self._frame(path)
            if part != "train":
                frames[part].index.name = f"{path.name}, {frames[part].index.name}"
        with naming(self.path):
            return self.gather(frames, self.test if isinstance(self.test, float) else None)

    def _frame(self, path: Path) -> pd.DataFrame:
        try:
            if path.suffix.lower() not in (".parquet", ".pq"):
                return self._csv(path)
            frame = pd.read_parquet(path)
            # An index with a name is a column that was set aside, such as the client.
            return frame.reset_index(drop=frame.index.names == [None]).rename_axis("row")
        except InputError:
            raise
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text; from a spreadsheet, save it as 'CSV UTF-8'") from None
        except (OSError, ValueError, EOFError, csv.Error, zlib.error, pd.errors.ParserWarning) as error:
            raise InputError(f"not a readable table ({' '.join(str(error).split())})") from error

    def _csv(self, path: Path) -> pd.DataFrame:
        line, separator, headings = self._header(path)
        names = [heading or f"Unnamed: {at}" for at, heading in enumerate(headings)]
        # As numbers, clients 007 and 7, or 1.1 and 1.10, would be merged.
        text = [name for name in names if name == self.client or squeezed(name) in CLIENTS]
        text = [name for name in text if name not in (*self.features, *self.label)]
        frame = _read(path, line, separator, names, text, ".")
        words = [name for name in frame.select_dtypes(exclude=["number", "bool"]) if name not in text]
        used = (frame[name].dropna().astype(str) for name in words if name not in self.ignore)
        if any(column.str.fullmatch(_DECIMAL_COMMA).any() for column in used):
            frame = _read(path, line, separator, names, text, ",")
        unused = [name for name, heading in zip(names, headings, strict=True) if not heading]
        return frame.drop(columns=[name for name in unused if frame[name].isna().all()])

    def _header(self, path: Path) -> tuple[int, str, list[str]]:
        """The number, separator and cells of the first line that names the label, or else of the first."""
        labels = {squeezed(name) for name in self.label} or set(LABELS)
        candidates = list(_top_lines(path))
        if not candidates:
            raise InputError("no header with several columns, separated by commas, semicolons or tabs")
        return max(candidates, key=lambda each: (bool(labels & {*map(squeezed, each[2])}), -each[0]))


def _top_lines(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(islice(file, HEADER_LINES), 1):
            splits = {
                mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS
            }
            separator = max(splits, key=lambda mark: len(splits[mark]))
            cells = [cell.strip() for cell in splits[separator]]
            if sum(map(bool, cells)) > 1:
                yield number, separator, cells


def _read(
    path: Path, line: int, separator: str, names: list[str], text: list[str], decimal: str
) -> pd.DataFrame:
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        frame = pd.read_csv(
            path,
            sep=separator,
            decimal=decimal,
            skiprows=line,
            names=names,
            index_col=False,
            dtype=dict.fromkeys(text, str),
            encoding="utf-8-sig",
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    frame.index = pd.RangeIndex(line + 1, line + 1 + len(frame), name="line")
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(lambda cell: cell.strip() or None if isinstance(cell, str) else cell)
    # Empty lines make columns of true and false into objects.
    return frame.dropna(how="all").infer_objects()
