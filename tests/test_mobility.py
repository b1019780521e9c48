import tracemalloc

import numpy as np
import pytest

from dflsim.network.topologies import Topology


def mobile(duration, seed=0, nodes=12, reach=25, **mobility):
    topology = {"kind": "mobile", "nodes": nodes, "range": reach, "mobility": mobility}
    return Topology.model_validate(topology).build_for(seed, duration)


def assert_contacts_are_the_sampled_ones(graph, reach, times):
    motion, count = graph.motion, len(graph.names)
    ways = [(motion.times[own], motion.points[own]) for own in motion.nodes == np.arange(count)[:, None]]
    places = np.array([[np.interp(times, at, axis) for axis in points.T] for at, points in ways])
    there = np.array([(at[0] <= times) & (times <= at[-1]) for at, _ in ways])
    sampled = (np.linalg.norm(places[:, None] - places, axis=2) <= reach) & there & there[:, None]
    sampled[np.arange(count), np.arange(count)] = False
    solved = np.zeros_like(sampled)
    for link, pair in enumerate(zip(graph.sources, graph.targets, strict=True)):
        for start, end in graph.contacts.spells(link):
            solved[pair] |= (start <= times) & (times < end)
    assert sampled.any()
    assert np.array_equal(solved, sampled)


MOVES = [
    {"kind": "random_waypoint"},
    {"kind": "random_waypoint", "speed": {"loguniform": [0.1, 80]}, "pause": {"uniform": [0, 20]}},
    {"kind": "random_waypoint", "speed": {"choice": [0, 9]}},
    {"kind": "gauss_markov", "interval": 0.7},
]


@pytest.mark.parametrize("mobility", MOVES)
@pytest.mark.parametrize("seed", range(3))
def test_contacts_are_those_that_sampling_positions_finds(mobility, seed):
    graph = mobile(200, seed, **mobility)
    assert_contacts_are_the_sampled_ones(graph, 25, np.linspace(0, 200, 10_001))


@pytest.mark.parametrize("mobility", MOVES)
def test_a_longer_run_begins_with_the_same_contacts_to_the_last_digit(mobility):
    def early(graph):
        contacts = graph.contacts
        rows = [graph.sources[contacts.links], graph.targets[contacts.links], contacts.starts]
        return np.column_stack([*rows, contacts.ends.clip(max=70)])[contacts.starts <= 70]

    assert np.array_equal(early(mobile(70, **mobility)), early(mobile(1000, **mobility)))


def test_memory_follows_the_pairs_that_meet():
    tracemalloc.start()
    graph = mobile(20, nodes=5000, side=4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(graph.sources) > 5000
    assert peak < 5000**2, "less than a byte for each pair of nodes"
