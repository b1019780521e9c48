"""Validated settings as plain data again."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from pydantic_core import PydanticUndefined, to_jsonable_python

from dflsim.components import Component, Written, plugin_of
from dflsim.config.fingerprints import fingerprint
from dflsim.config.plugins import Plugin
from dflsim.learning.models import KnownFingerprint, PythonModel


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
        case set() | frozenset():
            return sorted((resolved(each, path_text) for each in value), key=repr)
        case np.ndarray() | np.generic():
            return value.tolist()
        case Path():
            return path_text(value)
    if isinstance(value, Iterator) or callable(value) or dataclasses.is_dataclass(value):
        return _by_fingerprint(value)  # Their fields or items alone would leave out their code.
    return to_jsonable_python(value, fallback=_by_fingerprint)


def _by_fingerprint(value: Any) -> str:
    return f"{type(value).__name__} {fingerprint(value)}"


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
    if pinned and isinstance(value, PythonModel):
        data["fingerprint"] = KnownFingerprint(value.fingerprint)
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


def named_plugins(settings: BaseModel) -> dict[str, Plugin]:
    components = ((key, value) for key, value in walk(settings) if isinstance(value, Component))
    return {key: plugin for key, component in components if (plugin := plugin_of(component))}


def at_default(value: Any) -> list[str]:
    """The dotted keys within `value` that have their default, whether they were left out or spelled out."""
    return [
        f"{key}.{name}".lstrip(".")
        for key, section in walk(value)
        if isinstance(section, BaseModel)
        for name, each in _items(section)
        if name in type(section).model_fields and _has_default(section, name, each, {})
    ]


def _has_default(section: BaseModel, name: str, value: Any, written: dict[str, Any]) -> bool:
    """`written` holds the keys that the default of the whole section gives."""
    if name in written:
        default = written[name]
    elif name not in section.model_fields_set:
        return True
    elif field := type(section).model_fields.get(name):
        default = field.get_default(call_default_factory=True)
    else:
        return False
    if isinstance(value, Component) and isinstance(default, str | dict):
        default = {"kind": value.default_kind} | ({"kind": default} if isinstance(default, str) else default)
    if isinstance(value, BaseModel) and isinstance(default, dict):
        return all(_has_default(value, key, each, default) for key, each in _items(value))
    return default is not PydanticUndefined and resolved(value) == resolved(default)
