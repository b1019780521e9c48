"""Files that appear whole or not at all, tables whose text stays text, and the lock on a folder."""

import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from dflsim.errors import InputError

FORMULA = r"^(?!-?\d+(?:\.\d+)?(?:e[-+]?\d+)?$)(?=[=+\-@\t\r'])"
"""Text that a spreadsheet would run gets an apostrophe in front, and so does text that starts with one."""


class Damaged(InputError):
    """Files of a result are missing, or are not as they were written."""

    def __init__(self, path: Path, problem: str, *others: Path) -> None:
        super().__init__(path, problem, *others)
        self.paths = [path, *others]

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def set_aside(path: Path) -> None:
    """Renames a damaged file, since the damage may be somebody's edits."""
    if path.exists():
        names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
        path.rename(next(name for name in names if not name.exists()))


def _workshop(path: Path) -> Path:
    """A folder, since safetensors makes files of its own beside the one that it is asked for."""
    return path.with_name(f".{path.name}.partial")


def discard_partial(path: Path) -> None:
    shutil.rmtree(_workshop(path), ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` once it is whole and on the disk."""
    partial = _workshop(path) / path.name
    partial.parent.mkdir(exist_ok=True)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        discard_partial(path)


def write_atomically(path: Path, contents: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(contents)


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(data, indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Damaged(path, f"cannot be read: {getattr(error, 'strerror', error)}") from None


def finite_or_none(figure: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(figure, float) and not math.isfinite(figure) else figure


def _escaped(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    return cells.astype("string[python]").str.replace(FORMULA, "'", regex=True)


def table_bytes(frame: pd.DataFrame) -> bytes:
    frame = frame.assign(**{str(name): _escaped(cells) for name, cells in frame.items()})
    header = _escaped(pd.Series(frame.columns, dtype=object)).tolist()
    # Python prints floats three times faster than NumPy.
    return frame.astype(object).to_csv(index=False, header=header, lineterminator="\n").encode()


def read_table(path: Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Cells of `text_columns` come back exactly as they were written, be they `007` or `NA`."""
    types = {quote + name: pa.string() for name in text_columns for quote in ("", "'")}
    try:
        table = pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    except (OSError, ValueError) as error:
        raise Damaged(path, f"cannot be read: {error}") from None
    frame = table.to_pandas().astype({each.name: float for each in table.schema if each.type == pa.null()})
    for name in frame.columns.intersection(list(types)):
        frame[name] = frame[name].str.removeprefix("'")
    return frame.rename(columns=lambda name: name.removeprefix("'"))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder and holds it. The operating system drops the lock when the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError, NotADirectoryError:
        raise InputError(f"{folder}: a file is in the way of this folder") from None
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is writing to this folder") from None
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    """Whether a process holds the folder. One that may not write there cannot tell, and assumes so."""
    try:
        with locked(folder):
            return False
    except InputError, OSError:
        return True
