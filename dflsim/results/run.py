"""A run's results, in memory and in its folder."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

import pandas as pd

from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.results import format_1
from dflsim.results.files import (
    Damaged,
    checksum,
    read_json,
    read_table,
    table_bytes,
    write_atomically,
    write_json,
)
from dflsim.scenario.yaml_text import read_yaml, to_yaml
lazy from dflsim.learning.saved import SavedModels
lazy from dflsim.results.models import blank_module

if TYPE_CHECKING:
    from torch import nn

    from dflsim.learning.final import FinalModels
    from dflsim.scenario.schema import Scenario

FORMAT = 2

SUMMARY = "summary.json"
SCENARIO = "scenario.yaml"
TRACE = "trace.parquet"
MODELS = "models.safetensors"
TABLES = ("metrics", "nodes", "links", "classes", "link_history")
FURTHER_TABLES = {
    "ages": ["quantile", "chunk_age"],
    "sawtooth": ["time", "source", "target", "age", "chunk_age"],
    "positions": ["time", "node", "x", "y"],
    "node_history": ["time", "node", "accuracy", "loss"],
}
"""With their columns. A folder has one only if it has rows, and runs of 0.1.0 have none."""
LOADED_FILES = (SCENARIO, *(f"{name}.csv" for name in TABLES))
NAME_COLUMNS = ("node", "source", "target")
MOST_SUGGESTED = 20


def _no_rows(name: str) -> Callable[[], pd.DataFrame]:
    return lambda: pd.DataFrame(columns=FURTHER_TABLES[name])


@dataclass(eq=False)
class RunResult:
    """Figures that are unknown are None in the summary, and NaN in the tables."""

    summary: dict[str, Any]
    metrics: pd.DataFrame = field(repr=False)
    """A row per evaluation."""
    nodes: pd.DataFrame = field(repr=False)
    links: pd.DataFrame = field(repr=False)
    classes: pd.DataFrame = field(repr=False)
    """Each node's final accuracy on each class."""
    link_history: pd.DataFrame = field(repr=False)
    """A row per evaluation for each of a sample of the links."""
    scenario: dict[str, Any] = field(repr=False)
    folder: Path | None = None
    warnings: list[str] = field(default_factory=list, repr=False)
    """Those that the run gave."""
    ages: pd.DataFrame = field(default_factory=_no_rows("ages"), repr=False)
    """The distribution of chunks' ages, over time and links."""
    sawtooth: pd.DataFrame = field(default_factory=_no_rows("sawtooth"), repr=False)
    """A few links' ages, just after each of their first deliveries."""
    positions: pd.DataFrame = field(default_factory=_no_rows("positions"), repr=False)
    """Where moving nodes were, in frames."""
    node_history: pd.DataFrame = field(default_factory=_no_rows("node_history"), repr=False)
    """A row per evaluation for each of a sample of the nodes."""
    _models: FinalModels | None = field(default=None, repr=False, init=False)
    _source: Scenario | None = field(default=None, repr=False, init=False)

    def __post_init__(self) -> None:
        for name in ("nodes", "links", "classes", "link_history", *FURTHER_TABLES):
            self._type_names(getattr(self, name))

    def __getstate__(self) -> dict[str, Any]:
        """A scenario may hold Python objects that cannot be pickled."""
        return vars(self) | {"_source": None}

    def remember(self, scenario: Scenario, models: FinalModels | None = None) -> None:
        """Lets `model` do without the folder's files."""
        self._source, self._models = scenario, models or self._models

    def model(self, node: str | int | None = None, into: nn.Module | None = None) -> nn.Module:
        """A node's final model, on the CPU and in evaluation mode. `node` is its name, as in `nodes`.

        The default is the first node, which with a server has the server's model. `into` is a module to
        fill, in place of a new one from the scenario.
        """
        names = self.nodes["node"].astype(str).tolist()
        if (name := names[0] if node is None else str(node)) not in names:
            raise InputError(f"there is no node '{name}'; {suggestion(name, names[:MOST_SUGGESTED])}")
        if self._models is not None:
            saved = SavedModels(self._models.tensors(name), "the run")
        elif self.folder is not None and (self.folder / MODELS).exists():
            _require_unchanged(self.folder, read_summary(self.folder)["files"], [MODELS])
            saved = SavedModels.read(self.folder / MODELS)
        else:
            raise InputError(
                "this run's models were not kept; train it into a folder with record.models: true"
            )
        if into is None:
            if (source := self._source or (self.folder and self.folder / SCENARIO)) is None:
                raise InputError("a result that was pickled needs a module to fill, as `into`")
            into = blank_module(source, len(names))
        return saved.load_into(into, name).eval()

    @cached_property
    def _numbered(self) -> bool:
        return bool(self.nodes["node"].astype(str).str.fullmatch(r"0|[1-9][0-9]{0,17}").all())

    def _type_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Node names are text, unless all are plain integers."""
        for column in table.columns.intersection([*NAME_COLUMNS, "sender", "receiver"]):
            is_server = self.scenario.get("server") and column in ("target", "receiver")
            table[column] = table[column].astype("int64" if self._numbered and not is_server else str)
        return table

    @property
    def trace(self) -> pd.DataFrame:
        """A row for each message in each aggregation."""
        if self.folder is None or not (self.folder / TRACE).exists():
            raise InputError("this run has no trace; run it into a folder with record.trace: true")
        _require_unchanged(self.folder, read_summary(self.folder)["files"], [TRACE])
        return self._type_names(pd.read_parquet(self.folder / TRACE))

    def show_warnings(self) -> None:
        for message in self.warnings:
            warn(message, ScenarioWarning, stacklevel=3)

    def _further_tables(self) -> list[str]:
        return [name for name in FURTHER_TABLES if len(getattr(self, name))]

    def write_tables(self, folder: Path) -> None:
        write_atomically(folder / SCENARIO, to_yaml(self.scenario).encode())
        for name in (*TABLES, *self._further_tables()):
            write_atomically(folder / f"{name}.csv", table_bytes(getattr(self, name)))

    def write_summary(self, folder: Path, optional_files: Iterable[str]) -> None:
        further = [f"{name}.csv" for name in self._further_tables()]
        seal(folder, self.summary | {"warnings": self.warnings}, [*LOADED_FILES, *further, *optional_files])
        self.folder = folder

    @classmethod
    def load(cls, folder: Path | str) -> RunResult:
        folder = Path(folder)
        if not (folder / SUMMARY).exists():
            advice = "; run it again to resume" if (folder / SCENARIO).exists() else ""
            raise InputError(f"{folder}: no results here ({SUMMARY} is missing){advice}")
        try:
            summary = checked_summary(folder)
        except Damaged as damage:
            raise InputError(f"{damage}; running the scenario into this folder makes it again") from None
        files = summary.pop("files")
        tables = _read_tables(folder, [*TABLES, *(name for name in FURTHER_TABLES if f"{name}.csv" in files)])
        given, scenario = summary.pop("warnings"), read_yaml(folder / SCENARIO)
        return cls(summary, **tables, scenario=scenario, folder=folder, warnings=given)


def seal(folder: Path, summary: Mapping[str, Any], files: Iterable[str]) -> None:
    """Writes the summary. It comes last, since it vouches for the files beside it."""
    write_json(folder / SUMMARY, {**summary, "files": {name: checksum(folder / name) for name in files}})


def require_known_format(stored: Any, path: Path, *keys: str) -> None:
    number = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(number, int) and number > FORMAT:
        raise InputError(f"{path}: has format {number}, and this dflsim reads up to format {FORMAT}")
    if number not in (1, FORMAT) or not stored.keys() >= set(keys):
        raise Damaged(path, "is not as dflsim writes it")


def read_summary(folder: Path) -> dict[str, Any]:
    """In the present format. Format 1 stored neither warnings nor checksums."""
    summary = read_json(folder / SUMMARY)
    require_known_format(summary, folder / SUMMARY, "status")
    return {
        **summary,
        "format": FORMAT,
        "warnings": summary.get("warnings", []),
        "files": summary.get("files", {}),
    }


def checked_summary(folder: Path, every_file: bool = False) -> dict[str, Any]:
    """Raises `Damaged` unless the tables, or every file, are as the summary vouches for them."""
    summary = read_summary(folder)
    if files := summary["files"]:
        loaded = [*LOADED_FILES, *(f"{name}.csv" for name in FURTHER_TABLES)]
        _require_unchanged(folder, files, files if every_file else loaded)
        return summary
    paths = [folder / name for name in LOADED_FILES]
    cut = [path for path in paths if not (path.is_file() and format_1.is_whole_text(path))]
    if cut := cut or [
        folder / f"{name}.csv" for name in format_1.short_tables(summary, _read_tables(folder))
    ]:
        raise Damaged(cut[0], "is missing or cut short", *cut[1:])
    return summary


def _require_unchanged(folder: Path, checksums: Mapping[str, str], names: Iterable[str]) -> None:
    paths = [folder / name for name in names if name in checksums and Path(name).name == name]
    if changed := [path for path in paths if not path.is_file() or checksum(path) != checksums[path.name]]:
        problem = "is not as it was written" if changed[0].exists() else "is missing"
        raise Damaged(changed[0], problem, *changed[1:])


def _read_tables(folder: Path, names: Iterable[str] = TABLES) -> dict[str, pd.DataFrame]:
    return {
        name: read_table(folder / f"{name}.csv", () if name == "metrics" else NAME_COLUMNS) for name in names
    }


def versions_text(summary: Mapping[str, Any]) -> str:
    return ", ".join(f"{library} {version}" for library, version in summary.get("versions", {}).items())
