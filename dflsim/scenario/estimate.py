"""A scenario's work and memory, found before anything large is allocated."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS, Quantity, draw
from dflsim.core.framing import Layout
from dflsim.core.machine import total_memory
from dflsim.errors import InputError
from dflsim.learning.flat import measure_layout
from dflsim.network.churn import UpAndDown
from dflsim.scenario.schema import Scenario

LIMITS = {
    "nodes": 10**6,
    "links": 10**7,
    "steps": 10**8,
    "virtual seconds": int(MAX_SECONDS),
    "outages": 10**8,
    "evaluations": 10**5,
    "chunks in a message": 10**7,
}

PROCESS_BYTES = 600 * 2**20
NODE_BYTES = 9_000
LINK_BYTES = 3_000
FILLS_PER_NODE = 3
"""Earlier models of its own that a node's inbox typically refers to."""

WINDOW_BYTES = 2**30
WINDOW_CHUNKS = 2**24
WINDOW_MESSAGES = 2**16


@dataclass(frozen=True)
class Estimate:
    nodes: int
    links: int
    steps: int
    layout: Layout
    window_steps: int
    """How far the engine runs ahead of the compute."""
    versions: int
    """Models that exist at once, if each of a window's is counted."""
    network_bytes: int
    tensor_bytes: int

    @property
    def parameters(self) -> int:
        return self.layout.parameters

    @property
    def memory_bytes(self) -> int:
        return self.network_bytes + self.tensor_bytes

    def shortage(self, device: str = "cpu") -> str | None:
        """A sentence, if the run does not fit this machine."""
        needs = [
            (
                "memory",
                self.memory_bytes if device == "cpu" else self.network_bytes,
                total_memory(),
            )
        ]
        if device == "cuda":
            needs.append(("GPU memory", self.tensor_bytes, torch.cuda.mem_get_info()[1]))
        for name, needed, present in needs:
            if needed > present:
                return (
                    f"{self.nodes:,} nodes, {self.links:,} links and {self.parameters:,} parameters need "
                    f"about {needed / 1e9:,.1f} GB of {name}, and this machine has {present / 1e9:,.1f} GB"
                )
        return None


def _within_limit(name: str, count: float) -> int:
    if count > LIMITS[name]:
        raise InputError(f"the scenario has about {count:,.0f} {name}, and the limit is {LIMITS[name]:,}")
    return int(count)


def follows_coordinates(scenario: Scenario) -> bool:
    """Whether a run without training can still tell which coordinates are sent."""
    return not getattr(scenario.compression, "reads_values", True)


def estimate(scenario: Scenario, train: bool) -> Estimate:
    """Raises InputError past a limit."""
    server, topology = scenario.server, scenario.topology
    nodes, links = (server.clients,) * 2 if server else topology.size() if topology else (0, 0)
    nodes, links = _within_limit("nodes", nodes), _within_limit("links", links)
    shape = scenario.data.shape(nodes)
    layout = measure_layout(scenario.model, shape, scenario.channel.chunk_bytes)
    chunks = _within_limit("chunks in a message", layout.length / layout.chunk_length)
    framing, link = scenario.compression.framing(layout), scenario.link
    airtime = 8 * framing.size / _sample(link.bandwidth).min() if link.bandwidth else 0.0
    delay = _sample(link.latency).max() + _sample(link.jitter).max() + airtime

    periods = draw(scenario.nodes.period, scenario.seed, "nodes.period", np.arange(nodes))
    duration = server.rounds * (periods.max() + delay) if server else scenario.duration or 0
    steps = server.rounds * server.sample if server else np.floor(duration / periods + 1e-9).sum()
    steps = _within_limit("steps", steps)
    _within_limit("virtual seconds", duration)
    if scenario.eval.every:
        _within_limit("evaluations", (server.rounds if server else duration) / scenario.eval.every)
    for spells, count in ((scenario.nodes.churn, nodes), (link.flap, links)):
        if isinstance(spells, UpAndDown):
            _within_limit("outages", count * duration / (spells.up + spells.down))

    model_bytes, degree, method = 4 * layout.length, max(1.0, links / nodes), scenario.aggregator
    made_per_step = 3 + degree * method.models_per_link
    window = min(
        min(max(4 * nodes, 256), 8192),
        WINDOW_BYTES / (model_bytes * made_per_step),
        min(WINDOW_MESSAGES, WINDOW_CHUNKS / chunks) / degree,
    )
    window_steps = max(8, int(window))

    sparse = framing.sparse
    if server:
        remembers = scenario.compression.feedback is not None and scenario.compression.feedback.remembers
        held, states = 4.0 * server.sample, nodes * (method.models_per_client + remembers + sparse)
    else:
        waiting = (airtime > periods) * (scenario.queue_length or 1)
        under_way = waiting + np.minimum(airtime / periods, degree) + (delay - airtime) / periods
        held = 2 * nodes + max(links * method.models_per_link, min(links, FILLS_PER_NODE * nodes))
        held += np.minimum(under_way, duration / periods).sum() * (
            framing.size / model_bytes if sparse else 1
        )
        states = nodes * scenario.train.moments + sparse * (2 * nodes + links)
    versions = int(held + window_steps * made_per_step)
    data_bytes = math.prod(shape.inputs) * (
        (1 if shape.images else 4) * shape.train_rows + 4 * shape.test_rows
    )
    in_window = window_steps * (1 + degree * method.models_per_link)
    tensor_bytes = (held + states + in_window) * model_bytes + train * data_bytes
    network_bytes = PROCESS_BYTES + nodes * NODE_BYTES + links * (LINK_BYTES + 8 * chunks)
    tensor_bytes *= train or follows_coordinates(scenario)
    return Estimate(nodes, links, steps, layout, window_steps, versions, network_bytes, int(tensor_bytes))


def _sample(quantity: Quantity) -> NDArray[np.float64]:
    return draw(quantity, 0, "sample", np.arange(20))
