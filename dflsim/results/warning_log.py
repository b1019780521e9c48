"""Keeps the warnings that a run gives, so that they can be stored with it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dflsim.errors import ScenarioWarning

MOST_KEPT = 100


class Notice(ScenarioWarning):
    """About a folder or a sweep as a whole. It is always shown, and never stored with a run."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Yields the distinct warnings so far. The caller's filters still decide which of them are shown."""
    log: list[str] = []
    seen: set[str] = set()
    filters, show, lock = list(warnings.filters), warnings.showwarning, threading.RLock()

    def keep(message: Warning | str, category: type[Warning], file: str, line: int, *_: Any) -> None:
        with lock, warnings.catch_warnings():
            if str(message) in seen:
                return
            seen.add(str(message))
            if issubclass(category, UserWarning) and category is not Notice and len(log) < MOST_KEPT:
                log.append(str(message))
            warnings.filters, warnings.showwarning = list(filters), show
            warnings.warn_explicit(message, category, file, line)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ScenarioWarning)
        warnings.showwarning = keep  # type: ignore[assignment]
        yield log
