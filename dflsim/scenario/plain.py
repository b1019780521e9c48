"""Validated settings as plain data again."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from dflsim.components import Component, Written, plugin_of
from dflsim.config.fingerprints import fingerprint


def _items(value: Any) -> Iterator[tuple[Any, Any]]:
    """A section's settings that a scenario file can hold."""
    fields = type(value).model_fields
    return ((key, each) for key, each in value if key not in fields or not fields[key].exclude)


def resolved(value: Any, path_text: Callable[[Path], str] = str) -> Any:
    """Every setting, defaults included, ready for JSON or YAML."""
    match value:
        case BaseModel() | Mapping():
            items = value.items() if isinstance(value, Mapping) else _items(value)
            data = {resolved(key): resolved(each, path_text) for key, each in items}
            plugin = plugin_of(value) if isinstance(value, Component) else None
            if plugin and plugin.sources and plugin.kind.startswith(f"{plugin.sources[0]}:"):
                data["kind"] = f"{path_text(plugin.sources[0])}:{plugin.kind.rpartition(':')[2]}"
            return data
        case list() | tuple():
            return [resolved(each, path_text) for each in value]
        case np.ndarray() | np.generic():
            return value.tolist()
        case Path():
            return path_text(value)
    return to_jsonable_python(value, fallback=lambda other: f"{type(other).__name__} {fingerprint(other)}")


def unpacked(value: Any, pinned: bool = False) -> Any:
    """What validates to `value` again: the keys that were given, with Python objects left as they are.

    Plug-ins are looked up afresh. With `pinned`, those that have no file keep the digest that they have now,
    for use in another process.
    """
    if type(value) in (list, tuple):
        return type(value)(unpacked(each, pinned) for each in value)
    if isinstance(value, dict):
        return {key: unpacked(each, pinned) for key, each in value.items()}
    if not isinstance(value, BaseModel):
        return value
    plugin = plugin_of(value) if isinstance(value, Component) else None
    wraps_plugin = plugin and plugin.target is not type(value)
    items = _items(value) if wraps_plugin else iter(value)
    data = {key: unpacked(each, pinned) for key, each in items if key in value.model_fields_set}
    if plugin and plugin.sources:
        data["kind"] = Written.at(plugin.kind, "scenario", plugin.root or Path())
    elif plugin:
        data["kind"] = plugin if pinned else plugin.target
    return data


def walk(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every section, component and path within `value`, with its dotted key."""
    if isinstance(value, BaseModel | Path):
        yield key, value
    if isinstance(value, BaseModel | dict | list | tuple):
        items = (
            value
            if isinstance(value, BaseModel)
            else value.items()
            if isinstance(value, dict)
            else enumerate(value)
        )
        for name, each in items:
            yield from walk(each, f"{key}.{name}".lstrip("."))
