"""What dflsim tells its user when something is wrong."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message is one line that names the cause; the CLI prints it and exits 2."""


class WrongResultError(OSError):
    """A device failed a check of its results. The CLI prints the message and exits 1."""


class ScenarioWarning(UserWarning):
    """A valid scenario that is unlikely to measure what its author meant."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The nearest valid choice, or all of them when none is near."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
