"""A sweep's folder."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from dflsim.errors import InputError
from dflsim.results.files import read_table, write_atomically, write_table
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
        write_atomically(self.folder / MANIFEST, json.dumps(manifest, indent=2).encode())
        write_table(self.folder / TABLE, self.runs)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] != FORMAT:
                raise ValueError(f"it has format {manifest['format']}, and this dflsim reads format {FORMAT}")
            named = [axis for axis, labels in manifest["axes"].items() if isinstance(labels[0], str)]
            text = [*named, "status", "error", "folder"]
            runs = read_table(folder / TABLE, text).fillna(dict.fromkeys(text, ""))
            return cls(folder, runs, manifest["axes"], manifest["tuned"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: cannot be read as a sweep: {error}") from error
