"""A run's results, in memory and in its folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from dflsim.errors import InputError
from dflsim.results.files import read_json, read_table, write_json, write_table
from dflsim.scenario.yaml_text import read_yaml

FORMAT = 1

SUMMARY = "summary.json"
SCENARIO = "scenario.yaml"
TRACE = "trace.parquet"
MODELS = "models.safetensors"
TABLES = ("metrics", "nodes", "links", "classes", "link_history")
NAME_COLUMNS = ("node", "source", "target")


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

    def __post_init__(self) -> None:
        for table in (self.nodes, self.links, self.classes, self.link_history):
            self._type_names(table)

    def _type_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Node names are text, unless all are plain integers."""
        numbered = self.nodes["node"].astype(str).str.fullmatch(r"0|[1-9][0-9]{0,17}").all()
        for column in table.columns.intersection([*NAME_COLUMNS, "sender", "receiver"]):
            is_server = self.scenario.get("server") and column in ("target", "receiver")
            table[column] = table[column].astype("int64" if numbered and not is_server else str)
        return table

    @property
    def trace(self) -> pd.DataFrame:
        """A row for each message in each aggregation."""
        if self.folder is None or not (self.folder / TRACE).exists():
            raise InputError("this run has no trace; run it into a folder with record.trace: true")
        return self._type_names(pd.read_parquet(self.folder / TRACE))

    def write_tables(self, folder: Path) -> None:
        for name in TABLES:
            write_table(folder / f"{name}.csv", getattr(self, name))

    def write_summary(self, folder: Path) -> None:
        """It comes last: a summary vouches for the files beside it."""
        write_json(folder / SUMMARY, self.summary)
        self.folder = folder

    @classmethod
    def load(cls, folder: Path | str) -> "RunResult":
        folder = Path(folder)
        if not (folder / SUMMARY).exists():
            advice = "; run it again to resume" if (folder / SCENARIO).exists() else ""
            raise InputError(f"{folder}: no results here ({SUMMARY} is missing){advice}")
        summary = read_summary(folder)
        tables = {
            name: read_table(folder / f"{name}.csv", () if name == "metrics" else NAME_COLUMNS)
            for name in TABLES
        }
        return cls(summary, **tables, scenario=read_yaml(folder / SCENARIO), folder=folder)


def read_summary(folder: Path) -> dict[str, Any]:
    summary = read_json(folder / SUMMARY)
    if (stored := summary.get("format") if isinstance(summary, dict) else None) != FORMAT:
        raise InputError(f"{folder / SUMMARY}: has format {stored}, and this dflsim reads format {FORMAT}")
    return summary
