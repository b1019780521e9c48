"""`dflsim topology`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from dflsim.cli.display import show_table
from dflsim.network.contacts import Floats
from dflsim.network.describe import describe, describe_movements
from dflsim.network.files import read_graph
from dflsim.network.files.contacts import read_contacts
from dflsim.network.files.formats import HoldsContacts, HoldsMovements
from dflsim.network.files.movements import FOR_EVER, read_movements
from dflsim.network.graph import Graph
from dflsim.scenario.bundled import bundled_scenarios
lazy from dflsim.report import draw_graph
lazy from dflsim.scenario.build import build_network
lazy from dflsim.scenario.estimate import estimate
lazy from dflsim.scenario.loading import load_scenario

Described = tuple[Graph, Floats, dict[str, Any]]
"""A graph, its links' loss and its figures."""


def show_topology(name: str, sets: list[str], as_json: bool, plot: Path | None) -> None:
    path = Path(name)
    is_scenario = path.suffix.lower() in (".yaml", ".yml") or (
        name in bundled_scenarios() and not path.is_file()
    )
    graph, loss, figures = _of_scenario(name, sets) if is_scenario else _of_file(path, sets)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        show_table(["", ""], figures.items())
    if plot:
        draw_graph(graph, loss, plot)


def _of_scenario(source: Any, sets: list[str]) -> Described:
    scenario = load_scenario(source, sets)
    estimate(scenario, train=False)  # Refuses a graph that is too large to build.
    network = build_network(scenario)
    return network.graph, network.loss, describe(network.graph, network.loss)


def _of_file(path: Path, sets: list[str]) -> Described:
    """A trace is described from its first time to its last."""
    try:
        if sets:
            return _of_scenario({"topology": {"kind": "file", "path": path}}, sets)
        graph = read_graph(path)
    except HoldsContacts:
        topology = {"kind": "contacts", "path": path, "start": "first"}
        if any(each.startswith("topology.") for each in sets):
            return _of_scenario({"topology": topology}, sets)
        met = read_contacts(path, None, {}, None)
        return _of_trace(topology, np.r_[met.starts, met.ends], sets)
    except HoldsMovements:
        names, motion = read_movements(path, {})
        if sets:
            mobility = {"kind": "trace", "path": path, "start": "first"}
            return _of_trace({"kind": "mobile", "mobility": mobility}, motion.times, sets)
        graph = Graph.from_links(names, [], [], positions=motion.points[motion.firsts])
        last = motion.times[motion.times < FOR_EVER].max().item()
        return graph, graph.loss, describe_movements(motion, last)
    graph.check_bandwidth(filled=False)
    return graph, graph.loss, describe(graph, graph.loss)


def _of_trace(topology: dict[str, Any], times: Floats, sets: list[str]) -> Described:
    duration = np.ptp(times[times < FOR_EVER]).item() or 1.0
    # One step is enough, and keeps a trace of weeks within a run's limits.
    return _of_scenario({"topology": topology, "duration": duration, "nodes": {"period": duration}}, sets)
