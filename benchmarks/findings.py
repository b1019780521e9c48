"""Runs the sweeps behind docs/findings.md, prints its tables and draws its figures.

python -m benchmarks.findings [STUDY]...
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dflsim
from benchmarks.measuring import HERE, print_table
from dflsim import SweepResult, plots
from dflsim.report.statistics import Mean, mean_over_seeds, paired_difference
from dflsim.report.study import finals

FORMATS = {
    "accuracy": (100, 1),
    "accuracy_lost": (100, 1),
    "accuracy_at_20": (100, 1),
    "bias": (1, 3),
    "update_gain": (1, 2),
    "weight_slope": (1, 2),
    "chunk_aoi": (1, 1),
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


def sweep(name: str, train: bool = True) -> SweepResult:
    out = Path("runs", "findings", Path(name).name)
    with warnings.catch_warnings(action="ignore"):
        return dflsim.sweep(name, out, train=train, device="cpu")


def with_figure(result: SweepResult, name: str, figure: Callable[[dflsim.RunResult], float]) -> SweepResult:
    runs = result.runs[result.runs["selected"]]
    return replace(result, runs=runs.assign(**{name: [figure(result.run(row)) for row in runs.index]}))


def weight_slope(run: dflsim.RunResult) -> float:
    """Of log weight on log delivery, among each receiver's links: 1 if proportional, 0 if unrelated."""
    logs = np.log(run.links[["weight", "delivered"]])
    centred = logs - logs.groupby(run.links["target"]).transform("mean")
    return float(centred["weight"] @ centred["delivered"] / (centred["delivered"] ** 2).sum())


def unequal_links() -> Figure:
    result = sweep("findings/unequal_links")
    compare(
        with_figure(result, "weight_slope", weight_slope), "method", ["accuracy", "bias"], ["weight_slope"]
    )
    return plots.link_weights(result)


def push_sum() -> Figure:
    result, weight = sweep("findings/push_sum"), "push_sum_log10_weight"
    compare(
        with_figure(result, weight, lambda run: run.metrics[weight].iloc[-1]),
        "aggregator",
        ["accuracy"],
        [weight],
    )
    return plots.curves(result, weight)


def loss() -> Figure:
    result = sweep("findings/loss")
    compare(result, "aggregator", ["accuracy"], ["update_gain"])
    runs = result.runs[result.runs["selected"]].set_index(["aggregator", "seed"])
    low, high = (runs[runs["channel.loss"] == share] for share in (0.1, 0.5))
    drops: pd.DataFrame = high.assign(accuracy_lost=low["accuracy"] - high["accuracy"]).reset_index()
    compare(replace(result, runs=drops), "aggregator", ["accuracy_lost"])
    return plots.against(result, "channel.loss")


def graphs() -> Figure:
    compare(result := sweep("findings/graphs"), "aggregator", ["accuracy"])
    return plots.paired(result)


def staleness() -> Figure:
    compare(result := sweep("findings/staleness"), "method", ["accuracy", "bias"])
    return plots.against(result, "periods")


def quickest(result: SweepResult) -> SweepResult:
    """Selects each method's rate by validation accuracy over the whole run, since the claim is of speed."""
    runs = result.runs
    means = runs.assign(mean=[result.run(row).metrics["val_accuracy"].mean() for row in runs.index])
    scores = means.groupby(["method", "train.lr"])["mean"].transform("mean")
    return replace(
        result, runs=runs.assign(selected=scores == scores.groupby(runs["method"]).transform("max"))
    )


def feedback() -> Figure:
    result = quickest(sweep("findings/feedback"))
    compare(result, "method", ["rounds_to_target", "bytes_to_target", "accuracy"])
    compare(sweep("findings/mismatch"), "method", ["gradient_mismatch"])
    return plots.final(result, "rounds_to_target")


def networks() -> Figure:
    compare(result := sweep("findings/networks"), "network", ["accuracy", "bias"], ["chunk_aoi"])
    return plots.against(result, "network")


def balanced() -> Figure:
    compare(result := sweep("findings/balanced"), "method", ["accuracy", "bias"], ["update_gain"])
    compare(sweep("findings/balanced_graphs", train=False), "aggregator", ["bias"])
    return plots.influence(result, where={"method": ["dflaa", "balanced"]})


def compression() -> Figure:
    compare(result := sweep("compressed_gossip"), "method", ["accuracy"], ["bytes_sent"])
    server = with_figure(
        sweep("compressed_server"),
        "accuracy_at_20",
        lambda run: run.metrics.set_index("round")["accuracy"][20],
    )
    compare(server, "method", ["accuracy"], ["accuracy_at_20"])
    return plots.curves(result, x="bytes_sent")


STUDIES = unequal_links, push_sum, loss, graphs, staleness, feedback, networks, balanced, compression

if __name__ == "__main__":
    by_name = {study.__name__: study for study in STUDIES}
    for title in sys.argv[1:] or by_name:
        by_name[title]().savefig(HERE.parent / "docs" / "figures" / f"{title}.png", dpi=110)
