"""What traces of contacts and of movements share: their limits, and their place in time."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from dflsim.config.tables import note, parsed_once, read_text
from dflsim.errors import InputError

MAX_TRACE_BYTES = 256_000_000
MAX_TRACE_LINES = 3_000_000

Start = float | Literal["first"]


def trace_reader[Parsed](reader: Callable[..., Parsed]) -> Callable[..., Parsed]:
    return parsed_once(reader, MAX_TRACE_BYTES)


def trace_text(path: Path) -> str:
    text = read_text(path, MAX_TRACE_BYTES)
    if max(text.count("\n"), text.count("\r")) > MAX_TRACE_LINES:
        raise InputError(f"{path}: has more than the limit of {MAX_TRACE_LINES:,} lines; cut out a part")
    return text


def run_begins(path: Path, start: Start, first: float, last: float, duration: float) -> float:
    """The trace's time at which the run starts. `first` and `last` are the trace's own times."""
    begin = first if start == "first" else start
    if first > begin + duration or last < begin:
        raise InputError(
            f"{path}: its times run from {first:.12g} to {last:.12g} s, which misses the run's {begin:.12g} "
            f"to {begin + duration:.12g} s; set `start` beside its path, to a time or to `first`"
        )
    if last - begin < duration:
        note(path, f"ends after {last - begin:g} of the run's {duration:g} s, and from then on no nodes meet")
    return begin
