"""Finds tables of format 1 that were cut short. Having no checksums, they are held against each other."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

LAST_SCENARIO_KEY = b"\n  cuda_graphs:"


def is_whole_text(path: Path) -> bool:
    text = path.read_bytes()
    has_last_key = path.suffix != ".yaml" or LAST_SCENARIO_KEY in text
    return has_last_key and text.endswith(b"\n") and b"\0" not in text


def short_tables(summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    """The names of a run's tables that lack rows which the summary or another table tells of."""
    metrics, nodes, links = tables["metrics"], tables["nodes"], tables["links"]
    classes, history = tables["classes"], tables["link_history"]
    # An interrupted run may stop between evaluations, but its loss is still that of the last one.
    mark = "loss" if summary["status"] == "interrupted" else "time"
    if metrics.empty or (summary[mark] is not None and not np.isclose(metrics[mark].iloc[-1], summary[mark])):
        yield "metrics"
    if nodes["activations"].sum() != summary["activations"] or not set(links["source"]) <= set(nodes["node"]):
        yield "nodes"
    if not np.isclose(links["bytes_sent"].sum(), summary["bytes_sent"], rtol=1e-9):
        yield "links"
    if summary["accuracy"] is not None and len(classes) != len(nodes) * max(1, classes["class"].nunique()):
        yield "classes"
    if len(history) and len(history) != len(metrics) * len(history.drop_duplicates(["source", "target"])):
        yield "link_history"


def is_short_sweep(runs: pd.DataFrame, axes: Mapping[str, list[Any]]) -> bool:
    """Every label has a run, and every seed has as many runs as the others."""
    lacks_a_label = any(not set(labels) <= set(runs[axis]) for axis, labels in axes.items())
    return lacks_a_label or runs["seed"].value_counts().nunique() != 1
