"""A scenario's work and memory, found before anything large is allocated."""

import math
from dataclasses import dataclass, replace

import joblib
import numpy as np
import torch
from numpy.typing import NDArray

from dflsim.compute.device import Device
from dflsim.compute.local_training import TALLY
from dflsim.compute.scoring import BATCH_ROWS
from dflsim.config.quantities import MAX_SECONDS, Quantity, draw
from dflsim.core.machine import total_memory
from dflsim.errors import InputError
from dflsim.learning.data import DataShape
from dflsim.learning.sizes import ModelSize, measure_model
from dflsim.network.churn import UpAndDown
from dflsim.network.media import Aloha
from dflsim.scenario import pace
from dflsim.scenario.schema import Scenario

LIMITS = {
    "nodes": 10**6,
    "links": 10**7,
    "steps": 10**8,
    "virtual seconds": int(MAX_SECONDS),
    "outages": 10**8,
    "evaluations": 10**5,
    "chunks in a message": 10**7,
    "slots in a message": 10**7,
}

PROCESS_BYTES = 600 * 2**20
NODE_BYTES = 9_000
LINK_BYTES = 3_000
FILLS_PER_NODE = 3
"""Earlier models of its own that a node's inbox typically refers to."""

CPU_WINDOW_BYTES = 2**30
CARD_WINDOW_SHARE = 1 / 4
WINDOW_CHUNKS = 2**26
WINDOW_MESSAGES = 2**16
LEAST_WINDOW_STEPS = 8

WORKING_MODELS = 8
"""What a function may make for each message and for the node's own model, in whole models."""

TASK_COPIES = 3
"""A task's tensors, with those of its capture and of the check on that, in units of its budget."""


@dataclass(frozen=True)
class Estimate:
    nodes: int
    links: int
    steps: int
    shape: DataShape
    model: ModelSize
    network_bytes: int
    fixed_bytes: int
    """Of the data, the nodes' and links' state, and what the nodes' models have in common."""
    call_bytes: int
    """Of the largest minibatch or batch of test rows, with its activations."""
    wave_bytes: int
    """Of a wave of all nodes, in training, in scoring or in a method's function."""
    held: tuple[float, float]
    """The whole models and the packets that are in use between windows."""
    made: tuple[float, float]
    """Those that one step makes."""
    row_bytes: tuple[int, int]
    """Of one of each. They are 0 where nothing is computed."""
    most_window_steps: int
    card_bytes: int = 0

    def on_card(self, card_bytes: int) -> Estimate:
        return replace(self, card_bytes=card_bytes)

    @property
    def parameters(self) -> int:
        return self.model.layout.parameters

    @property
    def window_steps(self) -> int:
        """How far the engine runs ahead of the compute. Longer windows make wider waves."""
        budget = self.card_bytes * CARD_WINDOW_SHARE or CPU_WINDOW_BYTES
        affordable = budget / max(1, np.dot(self.made, self.row_bytes))
        return max(LEAST_WINDOW_STEPS, int(min(self.most_window_steps, affordable)))

    @property
    def versions(self) -> int:
        """The rows reserved for whole models, enough even if none is used twice in a window."""
        return int(self.held[0] + min(self.window_steps, self.steps) * self.made[0])

    @property
    def packets(self) -> int:
        return int(self.held[1] + min(self.window_steps, self.steps) * self.made[1])

    @property
    def tensor_bytes(self) -> int:
        if not any(self.row_bytes):
            return 0
        budget = Device(torch.device("meta"), self.card_bytes).task_bytes
        task = max(self.call_bytes, min(budget, self.wave_bytes))
        working = TASK_COPIES * task if self.card_bytes else task * joblib.cpu_count(only_physical_cores=True)
        return int(self.fixed_bytes + working + np.dot((self.versions, self.packets), self.row_bytes))

    @property
    def memory_bytes(self) -> int:
        return self.network_bytes + self.tensor_bytes

    def shortage(self, device: str = "cpu") -> str | None:
        """A sentence, if the run does not fit this machine."""
        needs = [("memory", self.memory_bytes if device == "cpu" else self.network_bytes, total_memory())]
        if card_bytes := Device.named(device).card_bytes:
            needs.append(("GPU memory", self.on_card(card_bytes).tensor_bytes, card_bytes))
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
    clients = server.clients if server else 0
    nodes, links = topology.size_for(scenario.duration or 0) if topology else (clients, clients)
    nodes, links = _within_limit("nodes", nodes), _within_limit("links", links)
    shape = scenario.data.shape(nodes)
    scenario.train.objective.check(shape.task)
    for metric in scenario.eval.metrics:
        metric.check(shape)
    size = measure_model(scenario.model, shape, scenario.channel.chunk_bytes, activations=train)
    layout = size.layout
    chunks = _within_limit("chunks in a message", layout.length / layout.chunk_length)
    framing, link = scenario.framing(layout), scenario.link
    airtime = 8 * framing.size / _sample(link.bandwidth).min() if link.bandwidth else 0.0
    airtime = max(airtime, 8 * framing.size / scenario.medium.least_rate(nodes)) * (1 + link.fec)
    _within_limit("chunks in a message", chunks * (1 + link.fec))
    if isinstance(scenario.medium, Aloha):
        _within_limit("slots in a message", framing.chunks * (1 + link.fec) / scenario.medium.probability)
    delay = _sample(link.latency).max() + _sample(link.jitter).max() + airtime

    periods = pace.periods(scenario, nodes)
    duration = server.rounds * (periods.max() + delay) if server else scenario.duration or 0
    steps = server.rounds * server.sample if server else np.floor(duration / periods + 1e-9).sum()
    steps = _within_limit("steps", steps)
    _within_limit("virtual seconds", duration)
    if scenario.eval.every:
        _within_limit("evaluations", (server.rounds if server else duration) / scenario.eval.every)
    for spells, count in ((scenario.nodes.churn, nodes), (link.flap, links)):
        if isinstance(spells, UpAndDown):
            _within_limit("outages", count * duration / (spells.up + spells.down))

    degree, method, model_bytes = max(1.0, links / nodes), scenario.aggregator, 4 * layout.length
    compressed, feedback = scenario.compression.kind != "none", scenario.compression.feedback
    per_node, per_link = method.stores(layout)
    coded = sum(each.length for each in scenario.compression.coder(layout).state) / layout.length
    states = nodes * (per_node + coded + bool(feedback and feedback.remembers)) + framing.sparse * links
    # Quantized packets are decoded, and so are rows like any whole model.
    packets = framing.form != layout.dense.form
    if server:
        models, messages = 4.0 * server.sample, 2.0 * server.sample
    else:
        waiting = (airtime > periods) * (scenario.queue_length or 1)
        under_way = waiting + np.minimum(airtime / periods, degree) + (delay - airtime) / periods
        messages = np.minimum(under_way, duration / periods).sum()
        in_inboxes = max(links * per_link, min(links, FILLS_PER_NODE * nodes))
        apart = compressed or packets
        models, messages = 2 * nodes + (0 if apart else in_inboxes), messages + apart * in_inboxes
        states += nodes * (scenario.train.moments + framing.sparse)
        states += links * method.models_per_link_under_outages * scenario.has_outages
    made, cached = 3 + bool(server) * per_node, degree * per_link
    held = (models, messages) if packets else (models + messages, 0)
    packet_bytes = (12 if framing.sparse else 4) * framing.form.length if packets else 0
    row_bytes = 4 * layout.dense.chunks * layout.chunk_length, packet_bytes

    row = math.prod(shape.inputs) * (8 if shape.integer_inputs else 4)
    data_bytes = row * (shape.train_rows // (4 if shape.images else 1) + shape.test_rows)
    # The backward pass holds each activation and its gradient, and scoring holds only a few layers' at once.
    batch = min(scenario.train.batch_size, shape.train_rows) * (row + 2 * size.row_bytes) + 3 * model_bytes
    call_bytes = max(batch, min(BATCH_ROWS, shape.test_rows) * size.row_bytes)
    return Estimate(
        nodes,
        links,
        steps,
        shape,
        size,
        network_bytes=PROCESS_BYTES + nodes * NODE_BYTES + links * (LINK_BYTES + 8 * chunks),
        fixed_bytes=int(
            states * model_bytes
            + 8 * links
            + 8 * TALLY.length * nodes
            + train * (data_bytes + size.shared_bytes)
        ),
        call_bytes=call_bytes,
        wave_bytes=int(nodes * max(call_bytes, WORKING_MODELS * (1 + degree) * model_bytes)),
        held=held,
        made=(made, 1 + cached) if packets else (made + cached + compressed, 0),
        row_bytes=row_bytes if train or follows_coordinates(scenario) else (0, 0),
        most_window_steps=int(
            min(max(4 * nodes, 256), 8192, min(WINDOW_MESSAGES, WINDOW_CHUNKS / chunks) / degree)
        ),
    )


def _sample(quantity: Quantity) -> NDArray[np.float64]:
    return draw(quantity, 0, "sample", np.arange(20))
