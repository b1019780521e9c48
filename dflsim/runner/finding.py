"""Finds the folder of a run among others."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from dflsim.errors import InputError
from dflsim.results.files import read_json
from dflsim.runner.folder import IDENTITY
from dflsim.scenario.earlier import is_identity, upgraded
from dflsim.scenario.identity import differences, digest, holds_sections

Leaves = dict[tuple[Any, ...], str]


class RunFolders:
    """The runs under one folder, each named PREFIX-DIGEST."""

    def __init__(self, parent: Path, digits: int) -> None:
        self._parent, self._digits = parent, digits

    def folder_for(self, prefix: str, identity: dict[str, Any]) -> Path:
        """The folder that holds this run, or else the one that is to take it."""
        name = digest(identity)
        folder = self._parent / f"{prefix}-{name[: self._digits]}"
        if _holds(folder, identity):
            return folder
        for other in self._with_settings_of(identity):
            if other.name.rpartition("-")[0] == prefix and _holds(other, identity):
                return other
        while _stored(folder) is not None:  # Another run has the name.
            name = digest({"after": name})
            folder = self._parent / f"{prefix}-{name[: self._digits]}"
        return folder

    def _with_settings_of(self, identity: dict[str, Any]) -> Iterator[Path]:
        """The stored runs that agree with `identity` on every key that they have."""
        leaves = _leaves(identity)
        for keys, runs in self._index.items():
            if all(key in leaves for key in keys):
                yield from runs.get(hash(tuple(leaves[key] for key in keys)), ())

    @cached_property
    def _index(self) -> dict[tuple[Any, ...], dict[int, list[Path]]]:
        """Folders by their keys, of which there are few sets, and then by a hash of those keys' values."""
        index: dict[tuple[Any, ...], dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(self._parent.glob(f"*/{IDENTITY}")):
            if (stored := _stored(path.parent)) is not None:
                leaves = _leaves(upgraded(stored))
                index[tuple(leaves)][hash(tuple(leaves.values()))].append(path.parent)
        return index


def _stored(folder: Path) -> dict[str, Any] | None:
    """None for a damaged identity too, which must not keep other runs from being found."""
    try:
        stored = read_json(folder / IDENTITY)
    except InputError, OSError:
        return None
    return stored if is_identity(stored) else None


def _holds(folder: Path, identity: dict[str, Any]) -> bool:
    return not differences(_stored(folder), identity)


def _leaves(identity: dict[str, Any]) -> Leaves:
    leaves: Leaves = {}

    def add(key: tuple[Any, ...], value: Any) -> None:
        if isinstance(value, dict) or holds_sections(value):
            for name, each in value.items() if isinstance(value, dict) else enumerate(value):
                add((*key, name), each)
        else:
            leaves[key] = repr(value)

    add((), {part: identity[part] for part in ("scenario", "files", "plugins")})
    return leaves
