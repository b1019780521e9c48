"""What the studies share: running a sweep, and printing its means and paired differences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import dflsim
from benchmarks.measuring import print_table
from dflsim import SweepResult
from dflsim.report.statistics import Mean, mean_over_seeds, paired_difference
from dflsim.report.study import finals

FORMATS = {
    "accuracy": (100, 1),
    "accuracy_lost": (100, 1),
    "auc": (100, 1),
    "bias": (1, 3),
    "update_gain": (1, 2),
    "weight_slope": (1, 2),
    "chunk_aoi": (1, 1),
    "network_aoi": (1, 1),
    "delivered": (100, 0),
    "push_sum_log10_weight": (1, 1),
    "rounds_to_target": (1, 1),
    "bytes_to_target": (1e-6, 2),
    "bytes_sent": (1e-6, 1),
    "gradient_mismatch": (1, 3),
}
"""A factor and decimals: accuracies in percent, and bytes in MB."""


def written(mean: Mean, metric: str, sign: str = "") -> str:
    factor, decimals = FORMATS[metric]
    if mean.seeds < 2:
        return f"{mean.value * factor:{sign}.{decimals}f}" if mean.seeds else ""
    return f"{mean.value * factor:{sign}.{decimals}f} ± {mean.margin * factor:.{decimals}f}"


def compare(result: SweepResult, axis: str, paired: Sequence[str], plain: Sequence[str] = ()) -> None:
    """Prints means over seeds. The `paired` ones also get their difference from the axis's first value."""
    others = [each for each in result.axes if each not in (axis, *result.tuned)]
    runs = result.runs[result.runs["selected"]]

    def rows() -> Iterator[list[object]]:
        for _, setting in runs.groupby(others, sort=False) if others else [((), runs)]:
            groups = [group for _, group in setting.groupby(axis, sort=False)]
            for group in groups:
                row = [str(group[each].iloc[0]) for each in (*others, axis, *result.tuned)]
                row.append(f"{len(finals(group, paired[0]))} of {len(group)}")
                for metric in (*paired, *plain):
                    row.append(written(mean_over_seeds(finals(group, metric)), metric))
                    if metric in paired:
                        difference = paired_difference(finals(group, metric), finals(groups[0], metric))
                        row.append("" if group is groups[0] else written(difference, metric, "+"))
                yield list(row)

    columns = [name for metric in paired for name in (metric, "difference")]
    print_table(result.folder.name, [*others, axis, *result.tuned, "seeds", *columns, *plain], rows())


def sweep(
    name: str, train: bool = True, suffix: str = "", device: str = "cpu", **options: Any
) -> SweepResult:
    out = Path("runs", "findings", Path(name).name + suffix)
    with warnings.catch_warnings(action="ignore"):
        return dflsim.sweep(name, out, train=train, device=device, **options)


def on_fresh_seeds(name: str, seeds: Sequence[int]) -> SweepResult:
    """Tunes under the scenario's own seeds, and runs only what that chooses under these."""
    tuning = sweep(name)
    chosen = set(tuning.runs[tuning.runs["selected"]][list(tuning.axes)].itertuples(index=False, name=None))
    others = [cell for cell in product(*tuning.axes.values()) if cell not in chosen]
    exclude = [dict(zip(tuning.axes, cell, strict=True)) for cell in others]
    return sweep(name, suffix="_test", seeds=seeds, exclude=exclude)


def with_figure(result: SweepResult, name: str, figure: Callable[[dflsim.RunResult], float]) -> SweepResult:
    runs = result.runs[result.runs["selected"]]
    return replace(result, runs=runs.assign(**{name: [figure(result.run(row)) for row in runs.index]}))
