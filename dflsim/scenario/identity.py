"""What makes two runs the same run."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dflsim.components import Component, plugin_of
from dflsim.config.fingerprints import file_digest, fingerprint
from dflsim.config.plugins import Plugin
from dflsim.scenario.plain import resolved, walk
from dflsim.scenario.schema import Scenario
from dflsim.version import VERSION


def named_files(scenario: Scenario) -> dict[str, Path]:
    return {key: value for key, value in walk(scenario) if isinstance(value, Path) and value.is_file()}


def named_plugins(scenario: Scenario) -> dict[str, Plugin]:
    components = ((key, value) for key, value in walk(scenario) if isinstance(value, Component))
    return {key: plugin for key, component in components if (plugin := plugin_of(component))}


def identity(
    scenario: Scenario,
    device_type: str,
    train: bool,
    callbacks: Sequence[Any] = (),
    hash_file: Callable[[Path], str] = file_digest,
) -> dict[str, Any]:
    """Files count by name and contents, so a study keeps its runs when its folder is moved."""
    return {
        "scenario": resolved(scenario, lambda path: path.name if path.is_file() else str(path)),
        "files": {key: hash_file(path) for key, path in named_files(scenario).items()},
        "plugins": {key: plugin.digest for key, plugin in named_plugins(scenario).items()},
        "callbacks": list(map(fingerprint, callbacks)),
        "version": VERSION,
        "device": device_type,
        "train": train,
    }


def digest(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A phrase for each thing that changed; none if the identities are equal."""
    changes = list(_changed("", old["scenario"], new["scenario"]))
    for part, wording in (("files", "the file at {} was edited"), ("plugins", "the code of {} was edited")):
        edited = [key for key in new[part] if old[part].get(key, new[part][key]) != new[part][key]]
        changes += map(wording.format, edited)
    for part, name in (("version", "the dflsim version"), ("device", "the device")):
        changes += _changed(name, old[part], new[part])
    if old["callbacks"] != new["callbacks"]:
        changes.append("the callbacks, or values that they refer to, changed")
    if old["train"] != new["train"]:
        changes.append(f"--no-train was {'dropped' if new['train'] else 'added'}")
    return changes or (["the files or plug-ins in use changed"] if old != new else [])


def _changed(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = ["kind"] if old.get("kind") != new.get("kind") else old | new
        for name in names:
            yield from _changed(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
    elif old != new:
        yield f"{key} was {_brief(old)} and is now {_brief(new)}"


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 50 else f"{text[:47]}..."
