"""Which setting `select` picks for each method, and whether that choice can still change."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FINISHED = ("complete", "diverged")


@dataclass(frozen=True)
class Criterion:
    by: str | None = None
    """None stands for the highest val_accuracy, or the lowest val_loss where the task has no accuracy."""
    lowest: bool = False

    def for_runs(self, runs: pd.DataFrame) -> tuple[str, bool]:
        """The figure that decides among these runs, and whether its lowest value is best."""
        if self.by is not None:
            return self.by, self.lowest
        known = runs.reindex(columns=["val_accuracy", "val_loss"]).notna().any()
        return (
            ("val_loss", True) if known["val_loss"] and not known["val_accuracy"] else ("val_accuracy", False)
        )


def choices(runs: pd.DataFrame, axes: list[str], tuned: list[str], criterion: Criterion) -> pd.DataFrame:
    """`selected` marks the best setting of the tuned axes within each combination of the others.

    `provisional` marks all the runs of a combination in which a run that could change the choice is missing.
    """
    marks = pd.DataFrame({"selected": True, "provisional": False}, runs.index)
    if not tuned:
        return marks
    settings = _groups(runs, axes)
    for _, rivals in runs.groupby(_groups(runs, [axis for axis in axes if axis not in tuned])):
        setting = settings[rivals.index]
        if setting.nunique() > 1:
            marks.loc[rivals.index, "selected"] = setting == _best(rivals, setting, criterion)
            marks.loc[rivals.index, "provisional"] = not rivals["status"].isin(FINISHED).all()
    return marks


def _best(runs: pd.DataFrame, setting: pd.Series, criterion: Criterion) -> int:
    """Of the settings that diverge least, the one with the best mean. The first wins a tie."""
    figure, lowest = criterion.for_runs(runs)
    score = runs.reindex(columns=[figure])[figure].astype(float).where(runs["status"] == "complete")
    finished, scored = runs["status"].isin(FINISHED), np.isfinite(score)
    diverged = (finished & ~scored).groupby(setting).transform("sum")
    contending = scored.groupby(setting).transform("any")
    if not contending.any():
        return setting[diverged.idxmin()]
    contending &= diverged == diverged[contending].min()
    # Seeds differ in difficulty, so one that a contender has yet to finish counts for none of them.
    shared = contending & scored & ~runs["seed"].isin(runs["seed"][contending & ~finished])
    counted = shared if set(setting[shared]) == set(setting[contending]) else contending & scored
    means = score[counted].groupby(setting[counted]).mean()
    return int(means.idxmin() if lowest else means.idxmax())


def _groups(runs: pd.DataFrame, axes: list[str]) -> pd.Series:
    return runs.groupby(axes, dropna=False, sort=False).ngroup() if axes else pd.Series(0, runs.index)
