"""A sweep's folder."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from warnings import warn

import pandas as pd

from dflsim.errors import InputError, ScenarioWarning
from dflsim.results import format_1
from dflsim.results.files import (
    Damaged,
    checksum,
    checksum_of,
    is_locked,
    read_json,
    read_table,
    table_bytes,
    write_atomically,
    write_json,
)
from dflsim.results.run import FORMAT, RunResult, checked_summary, require_known_format, versions_text
from dflsim.results.selection import Criterion, choices
from dflsim.results.warning_log import notify

MANIFEST = "sweep.json"
TABLE = "runs.csv"

WITH_RESULTS = ("complete", "diverged", "interrupted")

Label = str | int | float


@dataclass(frozen=True, eq=False)
class SweepResult:
    """The runs of a sweep."""

    folder: Path
    runs: pd.DataFrame = field(repr=False)
    """A row per run: each axis, `seed`, `status`, `error`, `folder`, `selected`, `provisional`, `versions`,
    then the run's figures.

    `status` is complete, diverged, failed, interrupted, running, pending or damaged. An axis that does not
    apply to a run is NaN there if its labels are numbers, and otherwise empty text.
    """
    axes: dict[str, list[Label]]
    """Each axis's labels in order: all numbers, or all text."""
    tuned: list[str]
    """The axes that `select` is over. Where there are none, every run is `selected`."""
    criterion: Criterion = field(default_factory=Criterion, repr=False)
    warnings: dict[str, int] = field(default_factory=dict, repr=False)
    """Each warning that is stored with a run, and how many runs gave it."""

    def run(self, row: int | pd.Series | Mapping[str, Any]) -> RunResult:
        """The full result for a row of `runs`, or for its index."""
        entry = row if isinstance(row, pd.Series | Mapping) else self.runs.loc[row]
        if entry["status"] not in WITH_RESULTS:
            raise InputError(f"this run has no results: {entry['error'] or 'it has not finished yet'}")
        result = RunResult.load(self.folder / entry["folder"])
        result.show_warnings()
        return result

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """The nodes of all runs that have results, after each axis, `seed`, `status` and `selected`."""
        return self._joined("nodes")

    @cached_property
    def links(self) -> pd.DataFrame:
        """The links of all runs, as `nodes` has their nodes."""
        return self._joined("links")

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The evaluations of all runs, as `nodes` has their nodes."""
        return self._joined("metrics")

    def _joined(self, name: str) -> pd.DataFrame:
        runs = self.runs[self.runs["status"].isin(WITH_RESULTS)]
        labels = runs[[*self.axes, "seed", "status", "selected"]]
        tables = [getattr(RunResult.load(self.folder / folder), name) for folder in runs["folder"]]
        if not tables:
            return labels
        repeated = labels.loc[labels.index.repeat(list(map(len, tables)))].reset_index(drop=True)
        rows = pd.concat(tables, ignore_index=True)
        return repeated.merge(rows, left_index=True, right_index=True, suffixes=("_axis", ""))

    def caveats(self) -> list[str]:
        """What anyone who reads the sweep's figures must know."""
        runs, found = self.runs, []
        if len(damaged := runs["error"][runs["status"] == "damaged"]):
            found.append(
                f"{len(damaged):,} of {len(runs):,} runs are damaged or deleted, and are made again when the "
                f"sweep is run again ({damaged.iloc[0]})"
            )
        if runs["provisional"].any():
            found.append(
                f"the choice of {' and '.join(self.tuned)} is provisional, since some of the runs that it is "
                "made from have not finished; whatever rests on it may change"
            )
        versions = runs["versions"][runs["versions"] != ""].value_counts(sort=False)
        if len(versions) > 1:
            each = [str(text).split(", ") for text in versions.index]
            shared = set.intersection(*map(set, each))
            groups = (
                f"{count:,} with {', '.join(name for name in names if name not in shared) or 'no others'}"
                for names, count in zip(each, versions, strict=True)
            )
            found.append(f"the runs were made with different library versions: {'; '.join(groups)}")
        return found

    def show_warnings(self) -> None:
        for caveat in self.caveats():
            notify(caveat)
        for message in self.warnings:
            warn(message, ScenarioWarning, stacklevel=3)

    def save(self) -> None:
        table, path = table_bytes(self.runs), self.folder / TABLE
        # The manifest also vouches for the table before, which stays if the process dies between the two.
        checksums = [checksum_of(table), *([checksum(path)] if path.exists() else [])]
        manifest = {"format": FORMAT, "axes": self.axes, "tuned": self.tuned}
        write_json(self.folder / MANIFEST, manifest | {"select": asdict(self.criterion), "table": checksums})
        write_atomically(path, table)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """The table, held against the runs' folders."""
        stored = cls.load_table(Path(folder))
        runs, given = stored.runs, Counter[str]()
        if (running := runs["status"] == "running").any() and not is_locked(stored.folder):
            runs.loc[running, "status"] = "pending"
        for name, rows in (
            runs[runs["status"].isin(WITH_RESULTS)].groupby("folder", sort=False).groups.items()
        ):
            try:
                summary = checked_summary(stored.folder / str(name))
            except Damaged as damage:
                runs.loc[rows, ["status", "error"]] = "damaged", str(damage)
            else:
                given.update(summary["warnings"])
                if not runs["versions"][rows[0]]:
                    runs.loc[rows, "versions"] = versions_text(summary)
        return replace(stored, warnings=dict(given))

    @classmethod
    def load_table(cls, folder: Path) -> Self:
        """The table as it was saved, in the present format."""
        path, found = folder / TABLE, None
        with suppress(FileNotFoundError):
            found = checksum(path)  # Before the manifest, which a sweep under way writes first.
        manifest = read_json(folder / MANIFEST)
        require_known_format(manifest, folder / MANIFEST, "axes", "tuned")
        axes, tuned = manifest["axes"], manifest["tuned"]
        damage = Damaged(path, "is missing or not as it was written; run the sweep again to rebuild it")
        if not found or not (
            found in manifest["table"] if "table" in manifest else format_1.is_whole_text(path)
        ):
            raise damage
        named = [axis for axis, labels in axes.items() if isinstance(labels[0], str)]
        runs = read_table(path, [*named, "status", "error", "folder", "versions"])
        if manifest["format"] == FORMAT:
            return cls(folder, runs, axes, tuned, Criterion(**manifest["select"]))
        if format_1.is_short_sweep(runs, axes):
            raise damage
        # Format 1 chose arbitrarily in a regression, and took unfinished runs for diverged ones.
        marks = choices(runs, list(axes), tuned, Criterion())
        runs["selected"], place = marks["selected"], list(runs).index("selected")
        runs.insert(place + 1, "provisional", marks["provisional"])
        runs.insert(place + 2, "versions", "")
        return cls(folder, runs, axes, tuned)
