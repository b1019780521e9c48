"""What a process remembers of the data that it has read."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dflsim.learning.data import Data

KEPT_IN_MEMORY = 2
_loaded: dict[Hashable, Data] = {}
_answers: ContextVar[dict[Hashable, Any] | None] = ContextVar("answers", default=None)


def shared(contents: Hashable, read: Callable[[], Data]) -> Data:
    """Read once for all the runs of a process. `contents` must change whenever the data would."""
    data = _loaded.pop(contents, None)
    while len(_loaded) >= KEPT_IN_MEMORY:
        del _loaded[next(iter(_loaded))]
    _loaded[contents] = data = data or read()
    return data


@contextmanager
def reading_once() -> Iterator[None]:
    """Within this block, such as one run or the planning of a sweep, data are taken not to change.

    Nothing can tell what a user's function reads, so outside such a block it is called for every question.
    A block within another one is part of it.
    """
    outer = _answers.get()
    token = _answers.set({} if outer is None else outer)
    try:
        yield
    finally:
        _answers.reset(token)


def once[Answer](question: Hashable, find: Callable[[], Answer]) -> Answer:
    """The answer, which is remembered until the end of `reading_once`."""
    answers = _answers.get()
    if answers is None:
        return find()
    if question not in answers:
        answers[question] = find()
    return answers[question]


def loaded_once(source: Hashable, read: Callable[[], Data]) -> Data:
    """Like `once`, but only the latest data are held, since a sweep may name many."""
    if _answers.get() is None:
        return read()
    return shared(once(("key", source), object), read)
