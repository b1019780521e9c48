"""Files that appear whole or not at all, tables whose text stays text, and the lock on a folder."""

import json
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from dflsim.errors import InputError

FORMULA = r"^(?!-?\d+(?:\.\d+)?(?:e[-+]?\d+)?$)(?=[=+\-@\t\r'])"
"""Text that a spreadsheet would run gets an apostrophe in front, and so does text that starts with one."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, contents: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(contents)


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(data, indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def finite_or_none(figure: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(figure, float) and not math.isfinite(figure) else figure


def _escaped(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    return cells.astype("string[python]").str.replace(FORMULA, "'", regex=True)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    frame = frame.assign(**{str(name): _escaped(cells) for name, cells in frame.items()})
    header = _escaped(pd.Series(frame.columns, dtype=object)).tolist()
    write_atomically(path, frame.to_csv(index=False, header=header, lineterminator="\n").encode())


def read_table(path: Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Cells of `text_columns` come back exactly as they were written, be they `007` or `NA`."""
    converters = {
        quote + name: lambda cell: cell.removeprefix("'") for name in text_columns for quote in ("", "'")
    }
    try:
        frame = pd.read_csv(path, converters=converters, float_precision="round_trip")
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    return frame.rename(columns=lambda name: name.removeprefix("'"))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder and holds it. The operating system drops the lock when the process dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder}: a file is in the way of this folder") from None
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is writing to this folder") from None
    with lock:
        yield
