"""The terminal. Nothing that passes through here is read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from dflsim.results.warning_log import Notice

MAX_WARNINGS, MAX_RUNNING = 12, 16

_errors = Console(stderr=True)


def complain(heading: str, message: str) -> None:
    line = Text.assemble((f"{heading}: ", "bold red" if heading == "error" else "yellow"), _one_line(message))
    _errors.print(line, soft_wrap=True)


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


class WarningLines:
    """Shows each warning once, and only the first few: a sweep repeats them for cell after cell."""

    def __init__(self) -> None:
        self.seen: set[str] = set()

    def __call__(self, message: Warning | str, *_: Any, **__: Any) -> None:
        if isinstance(message, Notice):
            complain("warning", str(message))
        elif str(message) not in self.seen:
            self.seen.add(str(message))
            if len(self.seen) <= MAX_WARNINGS + 1:
                complain("warning", str(message) if len(self.seen) <= MAX_WARNINGS else "more are not shown")


@contextmanager
def progress_bar() -> Iterator[Any]:
    """Gives a function that takes the work done, the total, and the titles of the runs under way.

    Without a terminal, it logs each run's start and each tenth of the work.
    """
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    bar, logged = Progress(*columns, console=_errors), set[str]()
    task, live = bar.add_task(""), Live(bar, console=_errors, transient=True)
    with live if _errors.is_terminal else nullcontext():

        def advance(done: float, total: float = 1, running: Sequence[str] = ()) -> None:
            before = bar.tasks[0].percentage
            bar.update(task, completed=done, total=total)
            now, seconds = bar.tasks[0].percentage, bar.tasks[0].elapsed or 0
            lines = [f"running: {_one_line(title)}" for title in running]
            if _errors.is_terminal:
                more = [f"and {len(lines) - MAX_RUNNING} more"] if len(lines) > MAX_RUNNING else []
                live.update(Group(bar, *map(Text, lines[:MAX_RUNNING] + more)))
                return
            if seconds > 10 and now // 10 > before // 10:
                _errors.print(Text(f"{now:.0f}% after {seconds:.0f} s"))
            for line in lines:
                if line not in logged:
                    logged.add(line)
                    _errors.print(Text(line), soft_wrap=True)

        yield advance


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    columns = [Column(Text(_one_line(heading)), overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*(Text(_one_line(shown(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # One row a line, for grep.
    console.print(table)


def shown(value: Any, name: str = "") -> str:
    if value is None or value != value:
        return ""
    if "bytes" in name:
        return decimal(int(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {shown(each)}" for key, each in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)
