"""`dflsim topology`."""

import json
from pathlib import Path

from dflsim.cli.display import show_table
from dflsim.network.describe import describe
from dflsim.network.files import read_graph
from dflsim.scenario.bundled import bundled_scenarios


def show_topology(name: str, sets: list[str], as_json: bool, plot: Path | None) -> None:
    path = Path(name)
    is_scenario = path.suffix.lower() in (".yaml", ".yml") or (
        name in bundled_scenarios() and not path.is_file()
    )
    if is_scenario or sets:
        from dflsim.scenario.build import build_network
        from dflsim.scenario.estimate import estimate
        from dflsim.scenario.loading import load_scenario

        scenario = load_scenario(name if is_scenario else {"topology": {"kind": "file", "path": name}}, sets)
        estimate(scenario, train=False)  # Refuses a graph that is too large to build.
        network = build_network(scenario)
        graph, loss = network.graph, network.loss
    else:
        graph = read_graph(path)
        graph.check_bandwidth(filled=False)
        loss = graph.loss
    figures = describe(graph, loss)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        show_table(["", ""], figures.items())
    if plot:
        from dflsim.report import draw_graph

        draw_graph(graph, loss, plot)
