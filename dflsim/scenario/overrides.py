"""Changing a scenario before it is validated: `--set`, a sweep's axes and `extends`."""

import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple

from dflsim.components import Component, Settings, Written
from dflsim.errors import InputError
from dflsim.network.topologies.given import FromFile, Inline
from dflsim.scenario.plain import unpacked
from dflsim.scenario.sweep_settings import ScenarioFile
from dflsim.scenario.yaml_text import parse_yaml

Overrides = Iterable[str] | Mapping[str, Any]
"""Either `key.path=value` texts, whose values are YAML, or a mapping of dotted keys to values."""


class Override(NamedTuple):
    path: tuple[str, ...]
    value: Any

    @classmethod
    def of(cls, key: str, value: Any) -> Override:
        parts = str(key).split(".")
        if parts[:2] == ["sweep", "axes"] and len(parts) > 3:
            parts[2:] = [".".join(parts[2:])]
        if isinstance(key, Written):
            parts = [Written.at(part, key.place, key.folder) for part in parts]
        return cls(tuple(parts), unpacked(value))

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def stated_at(self, path: tuple[str, ...]) -> list[Any]:
        """The value that this override spells out at `path`, which is its own or one inside it, if any."""
        if path[: len(self.path)] != self.path:
            return []
        value, section = self.value, section_at(ScenarioFile, path[0])
        for depth, key in enumerate(path[1:], 1):
            if depth >= len(self.path):
                if section and issubclass(section, Component):
                    value = section.as_mapping(value)
                if not isinstance(value, dict) or key not in value:
                    return []
                value = value[key]
            section = section_at(section, key)
        return [value]


def parse_overrides(overrides: Overrides) -> list[Override]:
    if isinstance(overrides, Mapping):
        return [Override.of(Written.at(key, "overrides", Path()), value) for key, value in overrides.items()]
    return [_parse(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]


def _parse(text: str) -> Override:
    key, equals, value = text.partition("=")
    place = f"--set {text}"
    if not (key.strip() and equals and value.strip()):
        raise InputError(f"{place}: expected key.path=value, such as channel.loss=0.3")
    return Override.of(
        Written.at(key.strip(), place, Path.cwd()), parse_yaml(value, lambda _: place, Path.cwd())
    )


def overridden(data: dict[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    """A copy of `data` with each value replaced. Shorter paths go first, and a kind before its keys."""
    for path, value in sorted(overrides, key=lambda each: (len(each.path), each.path[-1] != "kind")):
        data = _set(data, ScenarioFile, path, value, merge=False)
    return data


def extended(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy of `base` with the sections of `changes` merged into it."""
    overrides = [Override.of(key, value) for key, value in changes.items()]
    for path, value in sorted(overrides, key=lambda each: len(each.path)):
        base = _set(base, ScenarioFile, path, value, merge=True)
    return base


def section_at(owner: type[Settings] | None, key: str) -> type[Settings] | None:
    """The section or family that a key holds, if it holds one."""
    if owner is None or key not in owner.model_fields:
        return None
    annotation = owner.model_fields[key].annotation
    options = typing.get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    return next((each for each in options if isinstance(each, type) and issubclass(each, Settings)), None)


def _set(old: Any, section: type[Settings] | None, path: tuple[str, ...], new: Any, merge: bool) -> Any:
    if section and issubclass(section, Component):
        old = section.as_mapping(old)
        if path in ((), ("kind",)):
            return _set_component(old, section, {path[0]: new} if path else new, merge or bool(path))
    if not path:
        return _merged(old, section, new) if merge and section and isinstance(new, dict) else new
    key, mapping = path[0], dict(old) if isinstance(old, dict) else {}
    # Taking the old key out lets the new one, which knows where it was written, stand in messages.
    inner = mapping.pop(key, None)
    return {**mapping, key: _set(inner, section_at(section, key), path[1:], new, merge)}


def _merged(old: Any, section: type[Settings], new: dict[str, Any]) -> dict[str, Any]:
    mapping = dict(old) if isinstance(old, dict) else {}
    for key, value in new.items():
        inner = mapping.pop(key, None)
        mapping[key] = _set(inner, section_at(section, key), (), value, merge=True)
    return mapping


def _set_component(old: Any, family: type[Component], given: Any, merge: bool) -> Any:
    new = family.as_mapping(given)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return given
    old_kind = old.get("kind", family.default_kind)
    same_kind = new.get("kind", old_kind) == old_kind
    only_names_it = isinstance(given, str) and new.keys() == {"kind"}
    if not (same_kind and (merge or only_names_it)):
        old = {key: value for key, value in old.items() if key in family.model_fields}
    member = _kind_class(family, new.get("kind", old_kind))
    if not same_kind and issubclass(member, FromFile | Inline):
        old.pop("nodes", None)  # A graph that is given whole has its own size.
    return _merged(old, member, new) if merge else old | new


def _kind_class(family: type[Component], kind: Any) -> type[Component]:
    return family.kinds.get(kind, family) if isinstance(kind, str) else family
