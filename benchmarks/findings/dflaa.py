"""DFL-AA's claims."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dflsim
from benchmarks.findings.shared import compare, sweep, with_figure
from dflsim import plots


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


def compare_losses(result: dflsim.SweepResult) -> None:
    """Prints each method's accuracy, and the points that it loses from 10% to 50% loss."""
    compare(result, "aggregator", ["accuracy"], ["update_gain"])
    runs = result.runs[result.runs["selected"]].set_index(["aggregator", "seed"])
    low, high = (runs[runs["channel.loss"] == share] for share in (0.1, 0.5))
    drops: pd.DataFrame = high.assign(accuracy_lost=low["accuracy"] - high["accuracy"]).reset_index()
    compare(replace(result, runs=drops), "aggregator", ["accuracy_lost"])


def loss() -> Figure:
    compare_losses(result := sweep("findings/loss"))
    return plots.against(result, "channel.loss")


def main_table() -> Figure:
    compare_losses(result := sweep("findings/main_table", device="auto"))
    return plots.curves(result)


def graphs() -> Figure:
    compare(result := sweep("findings/graphs"), "aggregator", ["accuracy"])
    return plots.paired(result)


def staleness() -> Figure:
    compare(result := sweep("findings/staleness"), "method", ["accuracy", "bias"])
    return plots.against(result, "periods")


def networks() -> Figure:
    compare(result := sweep("findings/networks"), "network", ["accuracy", "bias"], ["chunk_aoi"])
    return plots.against(result, "network")


STUDIES = unequal_links, push_sum, loss, main_table, graphs, staleness, networks
