"""The gossip methods against closed forms, and users' own rules."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from naive.comparison import GOSSIP, cases, compressed, method, run
from naive.weights import client_communication_selection

import dflsim
from dflsim.methods.gossip.mixing_weights import optimal_weights, selection_weights
from dflsim.network.graph import Graph
from dflsim.scenario.loading import load_scenario

RATES = [0.9, 0.5, 0.2]
THREE_IN_LINKS = {
    "duration": 1500,
    "topology": {
        "kind": "inline",
        "links": [{"source": j, "target": 3, "loss": 1 - q} for j, q in enumerate(RATES)],
    },
    "channel": {"chunk_bytes": 48},
}
CONSENSUS = {
    "duration": 120,
    "topology": {"kind": "erdos_renyi", "nodes": 6, "degree": 2},
    "nodes": {"period": {"uniform": [0.7, 1.4]}},
    "channel": {"chunk_bytes": 16},
    "data": {"dataset": "quadratic"},
    "model": {"kind": "vector", "init": "independent"},
    "train": {"lr": 0, "steps": 1},
    "eval": {"every": 30},
}


def link_weights(overrides):
    with pytest.warns(dflsim.ScenarioWarning, match="not strongly connected"):
        return dflsim.run(THREE_IN_LINKS, overrides=overrides, train=False).links["weight"].tolist()


def both_ways(edges, nodes):
    graph = Graph.from_links(nodes, *np.array(edges).T).both_ways()
    return graph, list(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True))


def test_dflaa_weighs_links_alike_whatever_their_quality():
    assert link_weights(method("dflaa")) == pytest.approx([0.110] * 3, abs=0.002)


def test_soft_dsgd_weighs_links_by_their_quality():
    assert link_weights(method("soft_dsgd")) == pytest.approx([0.225, 0.125, 0.050], abs=0.002)


def test_reuse_makes_up_for_lost_messages_of_one_chunk():
    weights = link_weights(method("dflaa", aoi=False) | {"channel.chunk_bytes": 100_000})
    assert weights == pytest.approx([0.25] * 3, abs=0.004)


def plain_and_balanced(overrides):
    unequal = {"topology.nodes": 12, "channel.loss": {"uniform": [0.05, 0.8]}, "channel.chunk_bytes": 200}
    unequal |= {"nodes.period": {"choice": [0.25, 1, 4]}, "duration": 100} | overrides
    kinds = "dflaa", "balanced"
    return [dflsim.run({"aggregator": kind}, overrides=unequal, train=False).summary for kind in kinds]


@pytest.mark.parametrize(
    "overrides",
    [
        *({"seed": seed} for seed in range(3)),
        {"topology.nodes": 60, "nodes.period": 1, "duration": 60},
        compressed("randk") | {"model": "linear"},
    ],
    ids=str,
)
def test_balanced_halves_the_bias_under_unequal_speeds_and_links(overrides):
    plain, balanced = plain_and_balanced(overrides)
    assert balanced["bias"] < plain["bias"] / 2


def test_balanced_is_dflaa_on_a_ring():
    plain, balanced = plain_and_balanced({"topology.kind": "ring", "duration": 30})
    assert balanced["bias"] == pytest.approx(plain["bias"])


@pytest.mark.parametrize(("nodes", "extra"), [(32, 128), (33, 0)])
def test_balanced_pays_for_provenance_where_it_sends_it(nodes, extra):
    keys = {"topology.kind": "ring", "topology.nodes": nodes, "channel.loss": 0, "duration": 4}
    plain, balanced = plain_and_balanced(keys)
    for name in ("bytes_sent", "bytes_delivered"):
        assert balanced[name] == plain[name] + extra * plain["activations"]


def test_tau_has_no_effect_at_in_degree_one():
    ring = {"topology": {"kind": "ring", "nodes": 4}}
    short, long = (run(GOSSIP, ring | method("dflaa", tau=tau)).models for tau in (0.01, 100))
    assert torch.equal(short, long)


def test_only_timestamps_break_under_clock_offset():
    def models(age, offset):
        return run(GOSSIP, method("dflaa", age=age, tau=1) | {"nodes.clock_offset": offset}).models

    offset, reference = {"uniform": [-1000, 1000]}, models("elapsed", 0)
    assert torch.equal(models("timestamp", 0), reference)
    assert torch.equal(models("elapsed", offset), reference)
    assert not torch.allclose(models("timestamp", offset), reference, atol=1e-3)


def test_default_settings_are_the_papers():
    dflaa = load_scenario({}).aggregator
    assert (dflaa.tau, dflaa.beta, dflaa.c_min, dflaa.q_floor) == (5, 0.05, 0.1, 0.05)
    assert (dflaa.fill, dflaa.age, dflaa.relative, dflaa.max_age) == ("arrival", "elapsed", True, None)


def contraction(graph, weights, q):
    nodes = len(graph.names)

    def laplacian(values):
        matrix = np.zeros((nodes, nodes))
        matrix[graph.sources, graph.targets] = values
        return np.diag(matrix.sum(1)) - matrix

    mean = np.eye(nodes) - laplacian(weights * q)
    return np.linalg.eigvalsh(mean @ mean + 2 * laplacian(weights**2 * q * (1 - q)) - 1 / nodes)[-1]


def test_optimal_weights_of_a_complete_graph():
    graph, _ = both_ways(list(nx.complete_graph(4).edges), 4)
    weights = optimal_weights(graph, np.full(12, 0.5))
    assert weights == pytest.approx(1 / 3, abs=1e-4)
    assert contraction(graph, weights, 0.5) == pytest.approx(1 / 3, abs=1e-4)


def test_no_feasible_weights_nearby_beat_the_optimal_ones():
    graph, links = both_ways(list(nx.connected_watts_strogatz_graph(8, 4, 0.5, seed=1).edges), 8)
    rng = np.random.default_rng(0)

    def symmetric(matrix):
        return (matrix + matrix.T)[graph.sources, graph.targets] / 2

    q = symmetric(rng.uniform(0.2, 1, (8, 8)))
    weights = optimal_weights(graph, q)
    assert weights.tolist() == [weights[links.index((j, i))] for i, j in links]
    assert weights.min() >= 0
    assert np.bincount(graph.targets, weights).max() <= 1 + 1e-9
    for size in rng.uniform(0.001, 0.1, 300):
        other = (weights + symmetric(rng.normal(0, size, (8, 8)))).clip(0)
        other /= max(1, np.bincount(graph.targets, other).max())
        assert contraction(graph, other, q) > contraction(graph, weights, q) - 3e-4


def test_swifts_weights_on_a_small_tree():
    graph, links = both_ways([(0, 1), (0, 2), (0, 3), (3, 4)], 5)
    weights = selection_weights(graph)
    assert weights[links.index((3, 4))] == weights[links.index((4, 3))] == pytest.approx(3 / 8)
    assert (1 - np.bincount(graph.targets, weights))[3:] == pytest.approx([3 / 8, 5 / 8])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.permutations(range(9)).map(lambda nodes: nodes[:2]), min_size=1, max_size=25))
def test_swifts_weights_on_any_graph(edges):
    graph, links = both_ways(edges, 9)
    weights, expected = selection_weights(graph), client_communication_selection(links)
    assert weights == pytest.approx([expected[link] for link in links])
    assert weights.min() > 0
    assert np.bincount(graph.targets, weights).max() < 1


@cases(
    push_sum=method("push_sum") | {"link.latency": {"uniform": [0, 2]}},
    scaled_and_queued=method("push_sum_scaled") | {"link.bandwidth": 400},
    robust_at_half_loss=method("robust_push_sum") | {"channel.loss": 0.5, "link.jitter": 2},
)
def test_push_sum_keeps_its_weight_and_reaches_the_initial_mean(overrides):
    outcome = run(CONSENSUS, overrides)
    assert outcome.result.metrics["push_sum_weight"].tolist() == pytest.approx([6] * 5)
    torch.testing.assert_close(outcome.models, outcome.history[0].mean(0).expand(6, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["push_sum", "push_sum_scaled"])
def test_under_loss_the_weight_drains_geometrically_and_models_still_agree(kind):
    outcome = run(CONSENSUS, method(kind) | {"channel.loss": 0.5})
    falls = -np.diff(outcome.result.metrics["push_sum_log10_weight"])
    assert falls == pytest.approx(falls.mean(), rel=0.25)
    assert falls.mean() > 3
    assert outcome.result.summary["consensus_distance"] < 1e-6
    assert outcome.models.abs().max() < outcome.history[0].abs().max()


CHOCO = CONSENSUS | {
    "aggregator": "choco",
    "topology": {"kind": "complete", "nodes": 3},
    "nodes": {"period": 1},
    "ties": "together",
    "data": {"dataset": {"kind": "quadratic", "dimension": 200}},
}


@cases(
    topk=compressed("topk"),
    topk_hard=compressed("topk", ratio=0.02),
    randk=compressed("randk"),
    sign=compressed("sign"),
    qsgd=compressed("qsgd"),
    qsgd_hard=compressed("qsgd", levels=1),
)
def test_choco_keeps_the_mean_and_converges_with_its_default_step(overrides):
    outcome = run(CHOCO, overrides)
    distances = outcome.result.metrics["consensus_distance"]
    assert distances.iloc[-1] < distances.iloc[0] / 20
    torch.testing.assert_close(outcome.models.mean(0), outcome.history[0].mean(0))


def test_choco_drifts_under_loss():
    outcome = run(CHOCO, compressed("qsgd") | {"channel.loss": 0.3, "duration": 30})
    assert (outcome.models.mean(0) - outcome.history[0].mean(0)).norm() > 1
    assert outcome.result.summary["consensus_distance"] > 1


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (method("push_sum") | compressed("topk"), "must add up whole"),
        (method("robust_push_sum") | compressed("randk"), "must add up whole"),
        (method("swift") | compressed("topk"), "caches of whole models"),
        (method("balanced") | compressed("sign"), "replicas"),
        (method("dflaa") | compressed("sign"), "choco"),
        (method("median") | compressed("qsgd"), "choco"),
        (method("fedavg") | compressed("sign"), "choco"),
        (method("soft_dsgd", weights="optimal") | compressed("topk"), "dense messages"),
        (method("choco") | compressed("topk", "sapef"), "its own memory"),
        (method("choco") | {"link.queue": "newest"}, "must deliver each message"),
        (method("scaffold"), "needs a `server` section"),
        (method("cser") | compressed("topk"), "needs a `server` section"),
    ],
)
def test_pairings_without_a_meaning_are_refused_when_loaded(overrides, reason):
    with pytest.raises(dflsim.InputError, match=reason):
        load_scenario(GOSSIP, overrides)


def test_optimal_weights_need_a_symmetric_graph():
    with pytest.raises(dflsim.InputError, match="both ways"):
        run(GOSSIP, method("soft_dsgd", weights="optimal"))


class Constant(dflsim.WeightingRule):
    weight: float = 1.0

    def weigh(self, inbox, node):
        return (self.weight for _ in inbox)


class ArrivedOnly(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        return [message.mask for message in inbox]


class BySamples(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        return [message.samples / node.samples for message in inbox]


class SlowMean(dflsim.ValueRule):
    """Moves 1/t of the way to the neighbours' mean."""

    def combine(self, own, values, arrived, state):
        state["steps"] = state.get("steps", torch.zeros(())) + 1
        return own.lerp_(values.mean(0), 1 / state["steps"])


class ReturnsTooFew(dflsim.ValueRule):
    def combine(self, own, values, arrived, state):
        return own[1:]


@cases(dense={}, sparse=compressed("topk"))
def test_a_users_rule_equals_the_built_in_one_that_it_copies(overrides):
    own, built_in = (run(GOSSIP, overrides | method(kind)).models for kind in (Constant, "soft_dsgd"))
    assert torch.equal(own, built_in)


def test_a_users_weights_per_chunk_average_what_arrived():
    by_chunk, by_value = (
        run(GOSSIP, rule).models for rule in (method(ArrivedOnly), method("trimmed_mean", trim=0))
    )
    torch.testing.assert_close(by_chunk, by_value)


def test_a_users_rule_sees_the_senders_sample_counts():
    overrides = {"topology": {"kind": "complete", "nodes": 3}, "channel.loss": 0, "ties": "together"}
    overrides |= {"nodes.period": 1, "data.partition": "dirichlet"}
    result = run(GOSSIP, overrides | method(BySamples)).result
    shares = result.nodes["samples"] / result.nodes["samples"].sum()
    assert result.links["weight"].tolist() == pytest.approx(shares[result.links["source"]].tolist())


def test_a_users_value_rule_keeps_its_state():
    overrides = {"topology": {"kind": "ring", "nodes": 3}, "nodes.period": 1, "ties": "together"}
    history = run(CONSENSUS, overrides | method(SlowMean) | {"duration": 4, "eval.every": 1}).history
    for step in range(1, 5):
        torch.testing.assert_close(
            history[step], history[step - 1].lerp(history[step - 1].roll(1, 0), 1 / step)
        )


@cases(
    negative=method(Constant, weight=-1),
    chunks_of_sparse_messages=method(ArrivedOnly) | compressed("topk"),
    wrong_length=method(ReturnsTooFew),
)
def test_a_users_rule_is_told_what_it_must_return(overrides):
    with pytest.raises(dflsim.InputError, match=r"aggregator: .*(must return|takes one weight)"):
        run(GOSSIP, overrides)
