"""Puts a scenario's simulation together."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from dflsim.core.messages import SECOND, nanoseconds
from dflsim.core.node import Node
from dflsim.core.operations import Program
from dflsim.engine.gossip import Gossip
from dflsim.engine.rounds import Rounds
from dflsim.engine.simulation import Plan, Simulation
from dflsim.errors import InputError
from dflsim.methods.headers import guard
from dflsim.methods.protocol import Setup
from dflsim.network.network import Network
from dflsim.scenario.schema import Scenario

DEFAULT_EVALUATIONS = 10


def assemble(
    scenario: Scenario,
    network: Network,
    program: Program,
    samples: Sequence[int],
    honest: NDArray[np.bool_],
) -> Simulation:
    graph, server, count = network.graph, scenario.server, network.node_count
    in_degrees, out_degrees = (
        np.bincount(ends, minlength=count).tolist() for ends in (graph.targets, graph.sources)
    )
    nodes = [Node(program, scenario.seed, i, samples[i], in_degrees[i], out_degrees[i]) for i in range(count)]
    steps = scenario.train.steps_by_node(samples, scenario.seed)
    for node, own in zip(nodes, steps.tolist(), strict=True):
        node.local_steps = own
    shared = scenario.model.starts_alike
    if server and not shared:
        raise InputError(
            "model.init: with a server, all clients start from one model, and this file has several"
        )
    setup = Setup(
        program=program,
        graph=graph,
        delivery=network.repaired(scenario.framing(program.layout).chunks),
        nodes=nodes,
        initial=[program.initialize(0)] * count if shared else [program.initialize(i) for i in range(count)],
        compressor=scenario.compression,
        framing=scenario.framing(program.layout),
        local_steps=float(np.average(steps, weights=np.sign(samples))),
        server_lr=server.lr if server else 1.0,
        has_outages=scenario.has_outages,
    )
    plan = _plan(scenario)
    simulation: Simulation
    if server:
        guard([coordinator := scenario.aggregator.coordinator(setup)], setup.framing)
        simulation = Rounds(network, setup, plan, coordinator, server.sample)
    else:
        guard(agents := scenario.aggregator.agents(setup), setup.framing)
        simulation = Gossip(
            network,
            setup,
            plan,
            agents,
            scenario.ties == "together",
            scenario.send,
        )
    if attackers := list(compress(nodes, ~honest)):
        scenario.attack.recruit(attackers, lambda: list(compress(simulation.models(), honest)))
    return simulation


def _plan(scenario: Scenario) -> Plan:
    unit = 1 if scenario.server else SECOND
    horizon = scenario.server.rounds if scenario.server else nanoseconds(scenario.duration or 0)
    every = round(scenario.eval.every * unit) if scenario.eval.every else -(-horizon // DEFAULT_EVALUATIONS)
    rate, lr = scenario.train.schedule.rate, scenario.train.lr
    return Plan(
        horizon=horizon,
        evaluate_every=every,
        learning_rate=lambda position: rate(lr, position / unit, horizon / unit),
        queue=scenario.queue_length,
    )
