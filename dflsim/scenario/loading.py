"""From a file, a bundled name or Python data to a validated scenario, and back to YAML."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dflsim.components import Written
from dflsim.errors import InputError, ScenarioWarning
from dflsim.scenario.bundled import find_scenario
from dflsim.scenario.overrides import Override, Overrides, extended, overridden, parse_overrides
from dflsim.scenario.plain import resolved, unpacked
from dflsim.scenario.problems import validated
from dflsim.scenario.schema import Scenario
from dflsim.scenario.yaml_text import read_yaml, to_yaml

__all__ = ["Document", "Source", "dump_scenario", "load_scenario", "read_document", "resolved"]

Source = str | os.PathLike[str] | Mapping[str, Any] | Scenario


@dataclass(frozen=True)
class Document:
    """A scenario as it was given, with `extends` merged in and nothing validated yet."""

    data: dict[str, Any]
    overrides: list[Override]
    files: list[Path]
    """The file, then those that it extends."""

    @property
    def source(self) -> str:
        return str(self.files[0]) if self.files else "scenario"

    @property
    def name(self) -> str:
        return Path(self.source).stem

    @property
    def sweep(self) -> Any:
        return overridden(self.data, self.overrides).get("sweep")

    def scenario(self, overrides: list[Override] | None = None) -> Scenario:
        """The scenario without its sweep, under `overrides` or else the document's own."""
        data = overridden(self.data, self.overrides if overrides is None else overrides)
        return validated(Scenario, {key: data[key] for key in data if key != "sweep"}, self.source)

    def single_run(self) -> Scenario:
        """The scenario, for someone who asks for one run and may have meant the whole sweep."""
        scenario = self.scenario()
        if self.sweep:
            message = (
                f"{self.source} has a sweep; this is one run of its other settings, and `sweep` runs it all"
            )
            warnings.warn(message, ScenarioWarning, stacklevel=3)
        return scenario


def load_scenario(source: Source, overrides: Overrides = ()) -> Scenario:
    """Validates a path, a bundled name, a dict or a `Scenario`. Any `sweep` section is left out."""
    return read_document(source, overrides).scenario()


def dump_scenario(scenario: Scenario) -> str:
    """YAML with every default filled in and absolute paths."""
    return to_yaml(resolved(scenario))


def read_document(source: Source, overrides: Overrides = ()) -> Document:
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        data = _read(find_scenario(os.fspath(source)), files)
        if not Path(source).is_file() and (copy := Path(f"{source}.yaml")).is_file():
            message = f"{source} is the bundled scenario; for the file here, write {copy}"
            warnings.warn(message, ScenarioWarning, stacklevel=2)
    elif isinstance(source, Mapping | Scenario):
        data = _with_base(unpacked(dict(source) if isinstance(source, Mapping) else source), [])
    else:
        raise InputError(f"a scenario is a path, a bundled name, a dict or a Scenario, not {source!r}")
    return Document(data, parse_overrides(overrides), files)


def _read(path: Path, files: list[Path]) -> dict[str, Any]:
    if any(map(path.samefile, files)):
        raise InputError(f"{files[-1]}: extends: {path} leads back to this file")
    files.append(path)
    data = read_yaml(path)
    if data is None:
        raise InputError(f"{path}: the scenario is empty; was it saved? For the defaults alone, write {{}}")
    if not isinstance(data, dict):
        raise InputError(f"{path}: a scenario is a mapping of keys, one to a line, such as 'duration: 100'")
    return _with_base(data, files)


def _with_base(data: dict[str, Any], files: list[Path]) -> dict[str, Any]:
    base = data.pop("extends", None)
    if base is None:
        return data
    place, folder = (base.place, base.folder) if isinstance(base, Written) else ("scenario", Path())
    try:
        if not isinstance(base, str | Path):
            raise InputError(f"expected one path or bundled name, not {base!r}")
        path = find_scenario(base, folder)
    except InputError as error:
        raise InputError(f"{place}: extends: {error}") from None
    return extended(_read(path, files), data)
