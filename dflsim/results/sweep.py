"""A sweep's folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from dflsim.errors import InputError
from dflsim.results.files import read_json, read_table, write_json, write_table
from dflsim.results.run import RunResult

FORMAT = 1
MANIFEST = "sweep.json"
TABLE = "runs.csv"

Label = str | int | float


@dataclass(frozen=True, eq=False)
class SweepResult:
    """The runs of a sweep."""

    folder: Path
    runs: pd.DataFrame = field(repr=False)
    """A row per run: each axis, `seed`, `status`, `error`, `folder`, `selected`, then the run's figures.

    `status` is complete, diverged, failed, interrupted or pending. An axis that does not apply to a run is
    NaN there if its labels are numbers, and otherwise empty text.
    """
    axes: dict[str, list[Label]]
    """Each axis's labels in order: all numbers, or all text."""
    tuned: list[str]
    """The axes that `select` is over. Where there are none, every run is `selected`."""

    def run(self, row: int | pd.Series | Mapping[str, Any]) -> RunResult:
        """The full result for a row of `runs`, or for its index."""
        entry = row if isinstance(row, pd.Series | Mapping) else self.runs.loc[row]
        if entry["status"] in ("failed", "pending"):
            raise InputError(f"this run has no results: {entry['error'] or 'it has not run yet'}")
        return RunResult.load(self.folder / entry["folder"])

    def save(self) -> None:
        manifest = {"format": FORMAT, "axes": self.axes, "tuned": self.tuned}
        write_json(self.folder / MANIFEST, manifest)
        write_table(self.folder / TABLE, self.runs)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        manifest = read_json(folder / MANIFEST)
        if manifest.get("format") != FORMAT:
            raise InputError(
                f"{folder}: the sweep has format {manifest.get('format')}; this dflsim reads {FORMAT}"
            )
        named = [axis for axis, labels in manifest["axes"].items() if isinstance(labels[0], str)]
        runs = read_table(folder / TABLE, [*named, "status", "error", "folder"])
        return cls(folder, runs, manifest["axes"], manifest["tuned"])
