"""What each node spends: bytes, airtime and energy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.core.messages import SECOND
from dflsim.engine.simulation import Simulation


def usage_by_node(simulation: Simulation) -> dict[str, NDArray[Any]]:
    """Over the run so far. A column that the scenario gives no meaning to is left out."""
    network, count = simulation.network, simulation.network.node_count
    spent = [(host.transmitting, host.receiving, host.computing) for host in simulation.hosts]
    seconds = np.array(spent, float) / SECOND
    if simulation.radios:
        sent = np.array([radio.bytes_sent for radio in simulation.radios], np.int64)
    else:
        sent = np.zeros(count, np.int64)
        np.add.at(
            sent, network.graph.sources, np.array([link.bytes_sent for link in simulation.links], np.int64)
        )
    for node, radio in enumerate(simulation.radios):
        size, airtime, links = radio.under_way()
        sent[node] += size
        seconds[node, 0] += airtime / SECOND
        seconds[[link.target.node for link in links if link.up and link.target.up], 1] += airtime / SECOND
    columns: dict[str, NDArray[Any]] = {"bytes_sent": sent}
    if network.has_airtime:
        columns["airtime"] = seconds[:count, 0]
    if network.power is not None:
        columns["energy"] = (seconds[:count] * network.power).sum(1)
    return columns


def usage_figures(simulation: Simulation) -> dict[str, Any]:
    by_node = usage_by_node(simulation)
    figures = {name: column.sum().item() for name, column in by_node.items()}
    figures["bytes_sent_std"] = float(by_node["bytes_sent"].std())
    if simulation.radios:
        figures["collisions"] = sum(link.collisions for link in simulation.links)
    return figures
