"""Decides when Python searches for reference cycles during a run.

A run makes millions of small objects that reference counts free, so the automatic searches are wasted on
it. But its engine is one large cycle that holds every model, and a user's rule may leave cycles behind.
"""

import gc
import time
from typing import ClassVar, Self

FIRST_YOUNG_SEARCH_SECONDS = 2.0
FIRST_FULL_SEARCH_SECONDS = 30.0
MOST_SEARCH_SHARE = 0.02


def _search(generation: int) -> float:
    """Returns when the next such search can be afforded."""
    began = time.monotonic()
    gc.collect(generation)
    return began + (time.monotonic() - began) / MOST_SEARCH_SHARE


class Collector:
    """Enter it before a run's objects exist, and leave it once nothing refers to them."""

    _failed_run_is_left: ClassVar[bool] = False
    """An exception's traceback keeps its run alive, so the next run clears it away."""

    def __enter__(self) -> Self:
        if Collector._failed_run_is_left:
            gc.collect()
        self._was_enabled = gc.isenabled()
        gc.disable()
        self._next_full_search = time.monotonic() + FIRST_FULL_SEARCH_SECONDS
        self._next_young_search = time.monotonic() + FIRST_YOUNG_SEARCH_SECONDS
        self._generation_of_run = 1
        return self

    def between_windows(self) -> None:
        """Few of a window's objects outlive it, so this is the cheapest moment."""
        began = time.monotonic()
        if began >= self._next_full_search:
            self._next_full_search, self._generation_of_run = _search(2), 2
        elif began >= self._next_young_search:
            self._next_young_search = _search(0)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # A short run has not reached the oldest generation, where all of PyTorch would be searched too.
        gc.collect(self._generation_of_run)
        Collector._failed_run_is_left = failure is not None
        if self._was_enabled:
            gc.enable()
