"""The figures that sum a run up."""

import platform
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import scipy
import simpy
import torch
from numpy.typing import NDArray

from dflsim.learning.metrics import TAKEN_NAMES
from dflsim.scenario.schema import Scenario
from dflsim.version import VERSION

FINAL_FIGURES = ("accuracy", "accuracy_std", "loss", "consensus_distance")
OPTIONAL_FIGURES = (
    "train_loss",
    "gradient_norm",
    "own_accuracy",
    "own_loss",
    "residual_norm",
    "gradient_mismatch",
)

VERSIONS = {
    "dflsim": VERSION,
    "python": platform.python_version(),
    **{library.__name__: str(library.__version__) for library in (torch, np, simpy, scipy, nx)},
}


def changed_versions(earlier: Mapping[str, Any]) -> list[str]:
    """A warning, if a run that is being resumed began under other versions than these."""
    before = earlier["versions"]
    changes = [f"{name} {before[name]}" for name, now in VERSIONS.items() if before.get(name, now) != now]
    return (
        [f"a run that began under {', '.join(changes)} was resumed under other versions"] if changes else []
    )


def learning_summary(scenario: Scenario, metrics: pd.DataFrame) -> dict[str, Any]:
    last = metrics.iloc[-1]
    validation = [name for name in metrics.columns if name.startswith("val_")]
    names = [*FINAL_FIGURES, *validation, *OPTIONAL_FIGURES]
    figures = {name: float(last[name]) for name in names if name in last}
    figures["auc"] = float(np.trapezoid(metrics["accuracy"], metrics["time"]) / (last["time"] or np.nan))
    if scenario.eval.target is not None:
        reached = metrics[metrics["accuracy"] >= scenario.eval.target]
        for name, column in (("time", "time"), ("rounds", "round"), ("bytes", "bytes_sent")):
            if column in metrics:
                figures[f"{name}_to_target"] = reached[column].iloc[0].item() if len(reached) else np.nan
    return figures


def own_summary(
    summary: Mapping[str, Any], last: Mapping[str, float], columns: Sequence[str]
) -> dict[str, Any]:
    """The last values of the metrics and the callbacks' columns. `own_figures` lists them for reports."""
    taken = {*TAKEN_NAMES, *summary, "own_figures"}
    figures = {
        f"final_{name}" if name in taken else name: last[name]
        for name in columns
        if not name.startswith("val_")
    }
    return figures | {"own_figures": list(figures)} if figures else {}


def influence_summary(
    scenario: Scenario, weights: NDArray[np.float64] | None, nodes: pd.DataFrame, updates: int
) -> tuple[NDArray[np.float64], dict[str, float]]:
    """Each node's influence, and the figures that follow, from the summed weights of its updates."""
    if weights is None or not weights.sum():
        return np.full(len(nodes), np.nan), {"bias": np.nan, "update_gain": np.nan}
    influence = weights / weights.sum()
    gain = weights.sum() / updates * len(nodes)
    return influence, {"bias": biases(scenario, weights[None], nodes).item(), "update_gain": float(gain)}


def biases(scenario: Scenario, weights: NDArray[np.float64], nodes: pd.DataFrame) -> NDArray[np.float64]:
    """For each row of the summed weights of the nodes' updates. Empty where there are none."""
    fair = nodes["honest"] * (nodes["samples"] if scenario.record.bias_against == "data" else 1.0)
    totals = weights.sum(1, keepdims=True)
    return np.abs(weights / np.where(totals, totals, np.nan) - (fair / fair.sum()).to_numpy()).sum(1) / 2


def class_table(names: Sequence[str], by_node: Mapping[str, Any]) -> pd.DataFrame:
    accuracy = np.array(by_node.get("classes", [[]] * len(names)), float)
    count = accuracy.shape[1]
    return pd.DataFrame(
        {
            "node": np.repeat(np.array(names, object), count),
            "class": np.tile(np.arange(count), len(names)),
            "accuracy": accuracy.ravel(),
        }
    )
