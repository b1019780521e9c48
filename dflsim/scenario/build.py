"""Builds a scenario's network, and says what is doubtful about it."""

import warnings
from dataclasses import replace

import numpy as np

from dflsim.core.framing import Layout
from dflsim.errors import InputError, ScenarioWarning
from dflsim.network.channels import Replay
from dflsim.network.graph import Graph
from dflsim.network.media import Slotted
from dflsim.network.network import Network
from dflsim.scenario.estimate import estimate
from dflsim.scenario.pace import periods
from dflsim.scenario.schema import Scenario


def build_network(scenario: Scenario) -> Network:
    if scenario.server is not None:
        count = scenario.server.clients
        graph = Graph.from_links([*map(str, range(count)), "server"], np.arange(count), np.full(count, count))
    else:
        assert scenario.topology is not None
        graph = scenario.topology.build_for(scenario.seed, scenario.duration or 0)
        count = len(graph.names)
        graph.check_bandwidth(filled=scenario.link.bandwidth is not None)
        if isinstance(scenario.medium, Slotted) and np.isfinite(graph.bandwidth).any():
            raise InputError(
                f"medium {scenario.medium.kind} has one bandwidth for all, but the topology gives links "
                "their own; remove those, or set topology.columns to ignore them"
            )
        if graph.loss_from_trace and isinstance(scenario.channel, Replay):
            # The means of one measurement must not act on top of the replay of another, or of itself.
            graph = replace(graph, loss=np.zeros_like(graph.loss))
    seed, nodes = scenario.seed, scenario.nodes
    period = periods(scenario, count, scenario.data.samples(seed, count) if nodes.speed else None)
    return Network(
        graph, count, scenario.channel, scenario.medium, scenario.link, nodes, period, seed, scenario.duration
    )


def review(scenario: Scenario, network: Network, layout: Layout) -> None:
    """Warns with ScenarioWarning, or raises InputError where the method cannot run on the network."""
    graph, doubts = network.graph, []
    if scenario.duration is not None:
        if not graph.strongly_connected:
            doubts.append(
                f"the graph is not strongly connected ({graph.strong_components} components), "
                "so some nodes never hear from others"
            )
        if idle := int((network.period > scenario.duration).sum()):
            doubts.append(f"{idle} of {network.node_count} nodes have a period longer than the duration")
        chunks = scenario.framing(layout).chunks
        doubts += scenario.aggregator.review(graph, network.repaired(chunks), chunks)
    for doubt in doubts:
        warnings.warn(doubt, ScenarioWarning, stacklevel=2)


def check(scenario: Scenario) -> None:
    """All that can be checked with no data."""
    layout = estimate(scenario, train=False).model.layout
    network = build_network(scenario)
    scenario.attack.attackers(network.graph.names[: network.node_count], scenario.seed)
    review(scenario, network, layout)
