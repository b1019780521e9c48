"""The files that a scenario's Python code reads by itself, and whether they have changed since.

They are known only as the code runs, so a stored run lists its own, and those are looked at again.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dflsim.config import reads
from dflsim.config.fingerprints import file_digest, own_functions
from dflsim.config.imports import forget_modules, imported_inside, modules_anywhere
from dflsim.scenario.plain import named_plugins, walk
from dflsim.scenario.schema import Scenario

Opened = dict[str, dict[str, Any]]
"""For each file: its digest, its path as it was given, and the way to it from its plug-in's folder."""


def opened_files(scenario: Scenario, callbacks: Sequence[Any], *, starting: bool) -> Opened:
    """What the code has read so far. `starting` says that a run is about to begin."""
    opened: Opened = {}
    for key, plugin in named_plugins(scenario).items():
        if plugin.code is None:
            continue
        plugin.code.note_late_imports()
        for path, read in plugin.code.files_read().items():
            beside = [key, os.path.relpath(path, plugin.root)] if plugin.root else None
            name = f"{key} {read.module or (beside[1] if beside else path)}"
            opened[name] = {"digest": read.digest, "path": read.given, "beside": beside}
    for path, read in _read_by_objects([*_objects(scenario), *callbacks], starting).items():
        opened[read.module or str(path)] = {"digest": read.digest, "path": read.given, "beside": None}
    return opened


def _objects(scenario: Scenario) -> list[Any]:
    """The classes, functions and modules that were given as Python objects, and not by their file."""
    plugins = named_plugins(scenario).values()
    from_files = {id(plugin.target) for plugin in plugins if plugin.code}
    objects = [plugin.target for plugin in plugins]
    for section in (each for _, each in walk(scenario) if isinstance(each, BaseModel)):
        objects += (
            value for name, value in section if callable(value) or name in (section.model_extra or {})
        )
    return [each for each in objects if id(each) not in from_files]


def _read_by_objects(objects: list[Any], starting: bool) -> reads.Reads:
    functions = [function for each in objects for function in own_functions(each)]
    if not functions:
        return {}
    reads.watch()
    owners = {str(function.__globals__.get("__name__")) for function in functions}
    if starting:
        forget_modules([], reads.edited(reads.read_by(owners)))
        reads.catch_up(owners)
    for function in functions:
        if names := [*imported_inside(function)]:
            reads.note_imports(str(function.__globals__.get("__name__")), modules_anywhere({}, names))
    return reads.read_by(sorted(owners))


def edits(stored: Opened, current: dict[str, Any]) -> Iterator[str]:
    """A phrase for each file that is not as the stored run found it."""
    for name, entry in stored.items():
        key, way = entry["beside"] or ("", "")
        if known := current["opened"].get(name):
            digests = {known["digest"]}
        else:
            # The study may have moved, and nothing tells whether the code's path moved with it.
            places = [Path(entry["path"])]
            if key in current["folders"]:
                places.append(Path(current["folders"][key], way))
            digests = {file_digest(place) for place in places if place.is_file()}
        if digests != {entry["digest"]}:
            reader = f"the code of {key}" if key else "Python code"
            yield f"{way or entry['path']}, which {reader} reads, {'was edited' if digests else 'is gone'}"
