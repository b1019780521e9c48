"""Pydantic's findings as one line: where, which key, and what is wrong."""

import reprlib
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dflsim.components import Settings, Written
from dflsim.errors import InputError, suggestion


class UnknownKey(InputError):
    """A key that its section, or its component's kind, does not have."""

    path: tuple[str, ...] = ()


def validated[Section: Settings](section: type[Section], data: Any, source: str, key: str = "") -> Section:
    """`data` as settings. `source` names it where a key does not know its line; `key` is where it lies."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise _explained(error.errors(), data, source, key) from None


def _explained(errors: list[ErrorDetails], data: Any, source: str, key: str) -> InputError:
    # Of a union's branches, the one that got furthest with the value has the useful complaint.
    first = _locate(errors[0]["loc"], data)[0]
    rivals = [each for each in errors if _locate(each["loc"], data)[0][: len(first)] == first]
    error = min(rivals, key=lambda each: each["type"].endswith(("_type", "_parsing", "literal_error")))
    details = error.get("ctx", {})
    unknown = (details["key"],) if error["type"] == "unknown_key" else ()
    path, place = _locate((*error["loc"], *unknown), data)
    if error["type"] == "missing" or (unknown and path[-1:] != unknown):
        path = (*path, *(unknown or map(str, error["loc"][-1:])))
    dotted = ".".join(filter(None, [key, *path]))
    message = ": ".join(filter(None, [place or source, dotted, " ".join(_cause(error).split())]))
    if not unknown:
        return InputError(message)
    problem = UnknownKey(message)
    problem.path = path
    return problem


def _locate(steps: tuple[str | int, ...], data: Any) -> tuple[tuple[str, ...], str]:
    """The steps that are keys in `data`, and where the last of them was written."""
    path, place = [], ""
    for step in steps:
        if isinstance(data, dict) and step in data:
            key = next(each for each in data if each == step)
            place = key.place if isinstance(key, Written) else place
        elif not (isinstance(data, list) and isinstance(step, int) and step < len(data)):
            continue
        path.append(str(step))
        data = data[step]
    return tuple(path), place


def _cause(error: ErrorDetails) -> str:
    details, given = error.get("ctx", {}), error["input"]
    match error["type"]:
        case "unknown_key":
            return details["message"]
        case "value_error":
            return str(details["error"])
        case "missing":
            return "this key is required"
        case "literal_error" if isinstance(given, str):
            choices = details["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"unknown choice '{given}'; {suggestion(given, choices)}"
    wanted = "expected a mapping of keys" if error["type"] in ("model_type", "dict_type") else error["msg"]
    shown = "null" if given is None else reprlib.repr(given)
    return f"{wanted[0].lower()}{wanted[1:]}, not {shown}".replace("input should be", "must be")
