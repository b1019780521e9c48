"""What makes two runs the same run."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dflsim.config.fingerprints import file_digest, fingerprint
from dflsim.scenario.contents import contents
from dflsim.scenario.earlier import FORMAT, MEANT, deciding, is_identity, upgraded
from dflsim.scenario.fixes import FIXES, fixes_for
from dflsim.scenario.opened import edits, opened_files
from dflsim.scenario.plain import at_default, named_plugins, resolved, walk
from dflsim.scenario.schema import Scenario

__all__ = ["differences", "digest", "holds_sections", "identity", "named_files", "named_plugins"]

_ABSENT = sentinel("_ABSENT")
_NOT_IN_THE_NAME = ("defaults", "opened", "folders")
"""These depend on how the scenario was written, on what the process has run, and on where the study lies."""


def named_files(scenario: Scenario) -> dict[str, Path]:
    return {key: value for key, value in walk(scenario) if isinstance(value, Path) and value.is_file()}


def identity(
    scenario: Scenario,
    device_type: str,
    train: bool,
    callbacks: Sequence[Any] = (),
    hash_file: Callable[[Path], str] = file_digest,
) -> dict[str, Any]:
    """Files count by name and contents, so a study keeps its runs when its folder is moved."""
    settings = deciding(resolved(scenario, lambda path: path.name if path.is_file() else str(path)))
    plugins = named_plugins(scenario)
    return {
        "format": FORMAT,
        "scenario": json.loads(json.dumps(settings)),  # As it is read back, with every key as text.
        "files": {key: hash_file(path) for key, path in named_files(scenario).items()},
        "plugins": {key: plugin.digest for key, plugin in plugins.items()},
        "callbacks": list(map(fingerprint, callbacks)),
        **contents(scenario, train),
        "opened": opened_files(scenario, callbacks, starting=True),
        "folders": {key: str(plugin.root) for key, plugin in plugins.items() if plugin.root},
        "fixes": fixes_for(scenario, train),
        "device": device_type,
        "train": train,
        "defaults": at_default(scenario),
    }


def digest(identity: dict[str, Any]) -> str:
    """A name for a new run. Only `differences` can tell whether a stored run is the same one."""
    compared = {part: value for part, value in identity.items() if part not in _NOT_IN_THE_NAME}
    return hashlib.sha256(json.dumps(compared, sort_keys=True).encode()).hexdigest()


def differences(stored: Any, current: dict[str, Any]) -> list[str]:
    """A phrase for each thing that makes them two runs. `stored` may come from any earlier release."""
    if not is_identity(stored):
        return ["its identity.json is not the identity of a run"]
    stored = upgraded(stored)
    if stored["format"] > FORMAT:
        return ["a later release of dflsim made it"]
    changes = list(_Settings(stored["scenario"], current).changes())
    if stored["device"] != current["device"]:
        changes.append(f"the device was {stored['device']} and is now {current['device']}")
    if stored["train"] != current["train"]:
        changes.append(f"--no-train was {'dropped' if current['train'] else 'added'}")
    if not changes:  # Which fixes apply depends on the settings.
        changes += _fixes_between(stored["fixes"], current["fixes"])
    if unrecorded := stored.get("unrecorded"):
        return [*changes, f"dflsim 0.1.0 recorded too little to vouch for {' and '.join(unrecorded)}"]
    for part, wording in (("files", "the file at {} was edited"), ("plugins", "the code of {} was edited")):
        old, new = stored[part], current[part]
        changes += (wording.format(key) for key in new if key in old and old[key] != new[key])
    if stored["callbacks"] != current["callbacks"]:
        changes.append("the callbacks, or values that they refer to, changed")
    if not changes and any(stored[part] != current[part] for part in ("files", "plugins")):
        changes.append("the files or plug-ins in use changed")
    # Any change above may bring these with it, and is then the better explanation.
    return changes or [*edits(stored["opened"], current)] or [*_other_contents(stored, current)]


def _other_contents(stored: dict[str, Any], current: dict[str, Any]) -> Iterator[str]:
    """A published set that is not on this machine is taken to be the one that the run had."""
    for part, name in (("data", "the rows of data.dataset"), ("weights", "the model's initial weights")):
        if None not in (stored[part], current[part]) and stored[part] != current[part]:
            yield f"{name} changed"


def _fixes_between(stored: list[str], current: list[str]) -> Iterator[str]:
    for name in current:
        if name not in stored:
            yield f"it was made before this fix: {FIXES[name].sentence}"
    for name in stored:
        if name not in FIXES:
            yield f"a later release of dflsim made it, with the fix {name}"


class _Settings:
    """Compares a stored scenario, which may lack the keys of later releases, with the current one."""

    def __init__(self, stored: dict[str, Any], current: dict[str, Any]) -> None:
        self._stored, self._current, self._defaults = stored, current["scenario"], set(current["defaults"])

    def changes(self) -> Iterator[str]:
        return self._between("", self._stored, self._current)

    def _between(self, key: str, old: Any, new: Any) -> Iterator[str]:
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            owner = f"{key}[{new['kind']}]" if "kind" in new else key
            for name in ["kind"] if old.get("kind") != new.get("kind") else old | new:
                inner, was = f"{key}.{name}".lstrip("."), old.get(name, _ABSENT)
                if was is _ABSENT and (meant := MEANT.get(f"{owner}.{name}".lstrip("."))):
                    was = meant(self._stored)
                if was is not _ABSENT or inner not in self._defaults:
                    yield from self._between(inner, was, new.get(name, _ABSENT))
        elif holds_sections(old) and holds_sections(new) and len(old) == len(new):
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from self._between(f"{key}.{index}", *pair)
        else:
            yield f"{key} was {_brief(old)} and is now {_brief(new)}"


def holds_sections(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _brief(value: Any) -> str:
    if value is _ABSENT:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 50 else f"{text[:47]}..."
