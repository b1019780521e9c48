"""Reads a file's text, and parses it only once however many runs ask for it."""

import functools
import gzip
import hashlib
import pickle
import warnings
import zlib
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dflsim.errors import InputError, ScenarioWarning

MAX_FILE_BYTES = 64_000_000
"""The most that a text file may hold, after decompression."""

_notes: ContextVar[list[tuple[object, str]]] = ContextVar("notes")


def read_text(path: Path, limit: int | None = None) -> str:
    """The text of a UTF-8 file, which is gzipped if its name ends in .gz."""
    limit = limit or MAX_FILE_BYTES
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise InputError(f"{path}: holds more than the limit of {limit // 10**6} MB of text")
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; from a spreadsheet, save it as 'CSV UTF-8'") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def note(path: object, remark: str) -> None:
    """Warns about a file. Under `parsed_once`, every caller gets the warning."""
    if (notes := _notes.get(None)) is not None:
        notes.append((path, remark))
    else:
        warnings.warn(f"{path}: {remark}", ScenarioWarning, stacklevel=2)


def parsed_once[Parsed](reader: Callable[..., Parsed], limit: int | None = None) -> Callable[..., Parsed]:
    """Remembers what `reader(path, ...)` gave for the file's contents. Each caller gets a copy of its own."""

    @functools.lru_cache(maxsize=16)
    def parse(path: Path, digest: bytes, options: bytes) -> bytes:
        arguments, keywords = pickle.loads(options)
        token = _notes.set([])
        try:
            return pickle.dumps((reader(path, *arguments, **keywords), _notes.get()))
        finally:
            _notes.reset(token)

    @functools.wraps(reader)
    def read(path: Path, *arguments: Any, **keywords: Any) -> Parsed:
        digest = hashlib.sha256(read_text(path, limit).encode()).digest()
        parsed, notes = pickle.loads(parse(path, digest, pickle.dumps((arguments, keywords))))
        for about, remark in notes:
            note(about, remark)
        return parsed

    return read
