"""Generated graphs against their definitions and networkx, and the figures that describe them."""

import json
import math

import networkx as nx
import numpy as np
import pytest

from dflsim.errors import ScenarioWarning
from dflsim.network.describe import describe, spectral_gap
from dflsim.network.topologies import Topology

RANDOM = ["erdos_renyi", "random_regular", "small_world", "scale_free", "geometric"]
FIXED = ["ring", "exponential", "complete", "star", "grid", "torus", "networkx"]


def topology(kind, **settings):
    return Topology.model_validate({"kind": kind, **settings})


def links(graph):
    return list(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True))


@pytest.mark.parametrize("kind", RANDOM + FIXED)
@pytest.mark.parametrize("nodes", [1, 2, 3, 6, None])
@pytest.mark.filterwarnings("ignore:.*self-loop")
def test_every_kind_gives_a_valid_graph_or_says_why_not(kind, nodes):
    if nodes and nodes < 5 and kind in ("random_regular", "small_world", "scale_free"):
        with pytest.raises(ValueError, match="degree 4 needs at least 5 nodes"):
            topology(kind, nodes=nodes)
        return
    chosen = topology(kind, nodes=nodes)
    graph = chosen.build(0)
    assert len(graph.names) == chosen.size()[0] == (nodes or 20)
    assert links(graph) == sorted({(a, b) for a, b in links(graph) if a != b})
    assert graph.strongly_connected
    assert graph.symmetric == all((b, a) in links(graph) for a, b in links(graph))
    assert kind in RANDOM or chosen.size()[1] == len(graph.sources)
    assert json.loads(json.dumps(describe(graph, graph.loss), allow_nan=False))["links"] == len(graph.sources)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "ring", "nodes": 7}, nx.cycle_graph(7, nx.DiGraph)),
        ({"kind": "ring", "nodes": 7, "directed": False}, nx.cycle_graph(7)),
        ({"kind": "exponential", "nodes": 9}, nx.circulant_graph(9, [1, 2, 4, 8], None)),
        ({"kind": "complete", "nodes": 5}, nx.complete_graph(5)),
        ({"kind": "star", "nodes": 5}, nx.star_graph(4)),
        ({"kind": "grid", "nodes": 12}, nx.grid_2d_graph(3, 4)),
        ({"kind": "torus", "rows": 2, "nodes": 10}, nx.grid_2d_graph(2, 5, periodic=True)),
        (
            {"kind": "networkx", "generator": "barbell_graph", "args": {"m1": 3, "m2": 1}},
            nx.barbell_graph(3, 1),
        ),
    ],
)
def test_fixed_graphs_equal_networkx(settings, expected):
    graph = Topology.model_validate(settings).build(0)
    if settings["kind"] == "exponential":
        assert [b for a, b in links(graph) if a == 0] == [1, 2, 4, 8]
        graph = graph.both_ways()
    expected = nx.convert_node_labels_to_integers(expected, ordering="sorted").to_directed()
    assert links(graph) == sorted(expected.edges)


def test_erdos_renyi_draws_each_link_independently_and_adds_a_ring():
    chosen = topology("erdos_renyi", nodes=6, degree=1.5)
    draws = np.array([chosen.build(seed).adjacency().toarray() for seed in range(1500)])
    ring = np.roll(np.eye(6), 1, axis=1)
    assert draws.mean(axis=0) == pytest.approx(np.maximum(ring, 0.3 * (1 - np.eye(6))), abs=0.05)
    assert draws.sum(axis=(1, 2)).var() == pytest.approx(24 * 0.3 * 0.7, rel=0.12)


@pytest.mark.parametrize("kind", RANDOM)
def test_random_graphs_follow_the_seed_and_their_estimate(kind):
    chosen = topology(kind, nodes=300)
    assert links(chosen.build(1)) == links(chosen.build(1)) != links(chosen.build(2))
    assert chosen.size()[1] == pytest.approx(len(chosen.build(1).sources), rel=0.4)
    assert topology(kind, nodes=10**9).size()[1] > 10**9


def test_networkx_generators_are_seeded_by_the_run():
    chosen = topology("networkx", generator="gnp_random_graph", nodes=30, args={"p": 0.2})
    assert links(chosen.build(1)) == links(chosen.build(1)) != links(chosen.build(2))


@pytest.mark.parametrize("degree", [3, 27])
def test_random_regular_degrees(degree):
    assert set(np.bincount(topology("random_regular", nodes=30, degree=degree).build(0).sources)) == {degree}


def test_geometric_links_the_pairs_in_range():
    graph = topology("geometric", nodes=40, range=25).build(3)
    near = [(a, b) for a in range(40) for b in range(40) if 0 < math.dist(*graph.positions[[a, b]]) <= 25]
    assert links(graph) == near


def test_a_grid_of_a_prime_count_warns():
    with pytest.warns(ScenarioWarning, match="single row"):
        topology("grid", nodes=7).build(0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "grid", "rows": 3, "nodes": 20}, "nodes is 20, but a grid of 3 by 6 has 18"),
        ({"kind": "random_regular", "nodes": 7, "degree": 3}, "must be even"),
        ({"kind": "networkx", "generator": "peterson_graph"}, "did you mean 'petersen_graph'"),
        ({"kind": "networkx", "generator": "write_gml"}, "no generator"),
        ({"kind": "networkx", "generator": "petersen_graph", "nodes": 20}, "has 10"),
        ({"kind": "networkx", "generator": "gnp_random_graph"}, "missing 1 required"),
        ({"kind": "networkx", "generator": "hypercube_graph", "args": {"n": 30}}, "limited to"),
        ({"kind": "inline"}, "no nodes"),
        ({"kind": "inline", "names": ["a"], "links": [["a", "b"]]}, "not in names"),
        ({"kind": "inline", "names": ["a", "b"], "positions": [[0, 0]]}, "for each of names"),
        (nx.DiGraph([(0, 1, {"weight": 0.3})]), "'weight' is unclear"),
    ],
)
def test_refusals(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Topology.model_validate(settings)


def test_a_networkx_graph_survives_being_saved():
    given = nx.DiGraph([(10, 2, {"delivery": 0.7, "bandwidth": 1e6}), (2, 10, {"latency": np.float64(0.5)})])
    given.add_node(7)
    nx.set_node_attributes(given, {node: (node, 1) for node in given}, "pos")
    graph = Topology.model_validate(json.loads(Topology.model_validate(given).model_dump_json())).build(0)
    assert graph.names == ["2", "7", "10"]
    assert graph.positions[:, 0].tolist() == [2, 7, 10]
    assert list(graph.to_networkx().edges(data=True)) == [
        ("2", "10", {"loss": 0, "latency": 0.5, "bandwidth": math.inf}),
        ("10", "2", {"loss": 0.3, "latency": 0, "bandwidth": 1e6}),
    ]


@pytest.mark.parametrize("nodes", [12, 1500])
def test_spectral_gap_of_rings(nodes):
    assert spectral_gap(topology("ring", nodes=nodes).build(0)) == pytest.approx(
        1 - math.cos(math.pi / nodes)
    )
    both_ways = topology("ring", nodes=nodes, directed=False).build(0)
    assert spectral_gap(both_ways) == pytest.approx(2 / 3 * (1 - math.cos(2 * math.pi / nodes)))


@pytest.mark.parametrize("kind", ["erdos_renyi", "exponential", "star"])
def test_iterated_gap_equals_the_dense_one(kind, monkeypatch):
    graph = topology(kind, nodes=200).build(0)
    dense = spectral_gap(graph)
    monkeypatch.setattr("dflsim.network.describe.DENSE_NODES", 0)
    assert spectral_gap(graph) == pytest.approx(dense)


def test_gap_of_graphs_that_are_not_strongly_connected():
    assert spectral_gap(topology("inline", links=[[0, 2], [1, 2]]).build(0)) == 0
    assert spectral_gap(topology("inline", links=[[0, 1]]).build(0)) == pytest.approx(0.5)
