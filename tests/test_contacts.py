"""What the engine does where links come and go."""

import math

import numpy as np
import pytest
from small_runs import HARSH, chunks, run, simulate, trace_of, vectors

import dflsim
from dflsim.network.churn import while_present
from dflsim.scenario.build import build_network
from dflsim.scenario.loading import load_scenario

pytestmark = pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")

MOVING = {"kind": "mobile", "nodes": 6, "range": 35, "mobility": {"speed": {"uniform": [5, 15]}}}
TEN_A_SECOND = {"bandwidth": 1280}
"""Chunks of 16 bytes."""


@pytest.fixture
def met(tmp_path):
    def topology(*rows):
        (tmp_path / "met.csv").write_text("\n".join(["source,target,start,end", *rows]))
        return {"topology": {"kind": "contacts", "path": str(tmp_path / "met.csv")}}

    return topology


def test_nodes_send_only_to_those_in_reach():
    scenario = vectors(8) | {"topology": MOVING, "duration": 30}
    contacts = build_network(load_scenario(scenario)).graph.contacts
    expected = np.bincount(np.concatenate([contacts.links_at(time) for time in range(1, 31)]), minlength=30)
    links = simulate(scenario).links
    assert 0 < expected.sum() < 30 * len(links) / 2
    assert links["messages"].tolist() == expected[: len(links)].tolist()


def test_a_contact_that_lasts_is_a_link(met):
    scenario = chunks(5) | HARSH | {"duration": 20}
    scenario["link"] = HARSH["link"] | {"tries": 2, "bandwidth": 900}
    pair = {"kind": "inline", "links": [["a", "b"], ["b", "a"]]}
    lasting, fixed = simulate(scenario | met("a,b,0,21")), simulate(scenario | {"topology": pair})
    assert lasting.summary["events_hash"] == fixed.summary["events_hash"]
    assert lasting.links["weight"].tolist() == fixed.links["weight"].tolist()


@pytest.mark.parametrize("latency", [0, 0.25])
def test_a_message_that_is_cut_short_counts_once(met, tmp_path, latency):
    scenario = chunks(8) | met("a,b,0,2.35") | {"duration": 6, "link": TEN_A_SECOND | {"latency": latency}}
    trace = trace_of(scenario, tmp_path / "out")
    trace = trace[trace["receiver"] == "b"]
    used = trace[["time", "sender_step", "completeness"]].to_numpy().tolist()
    assert used == [[2, 1, 1], [3, 2, 3 / 8]][bool(latency) :]
    assert dflsim.load(tmp_path / "out").links["bytes_sent"].tolist() == [11 * 16] * 2


def test_a_neighbour_that_leaves_is_forgotten_and_can_return(met, tmp_path):
    trace = trace_of(chunks(2) | met("a,b,0,2.5", "a,b,5,6.5") | {"duration": 8}, tmp_path / "out")
    assert trace[trace["receiver"] == "b"]["time"].tolist() == [1, 2, 5, 6]


def test_the_end_of_a_contact_ends_its_tries_and_empties_its_queue(met):
    scenario = chunks(20, loss=1) | met("a,b,0,4.55") | {"duration": 9}
    links = simulate(scenario | {"link": TEN_A_SECOND | {"tries": 9, "queue": 9}}).links
    assert links[["messages", "dropped", "bytes_sent"]].to_numpy().tolist() == [[1, 3, 35 * 16]] * 2


@pytest.mark.parametrize("send", ["all", "round_robin"])
@pytest.mark.parametrize("method", ["push_sum", "robust_push_sum"])
def test_push_sum_splits_its_weight_among_those_in_reach(method, send):
    scenario = chunks(4) | {"topology": MOVING, "duration": 20, "aggregator": method, "send": send}
    scenario["link"] = {"latency": 0.7} | ({"bandwidth": 400} if method == "robust_push_sum" else {})
    assert simulate(scenario).metrics["push_sum_weight"].tolist() == pytest.approx([6] * 11, 1e-9)


def test_swift_weighs_by_the_current_degrees(met, tmp_path):
    scenario = chunks(1) | met("a,b,0,2.5", "a,c,1.5,9") | {"aggregator": "swift", "ties": "together"}
    trace = trace_of(scenario | {"duration": 3}, tmp_path / "out")
    assert trace.groupby("time")["weight"].mean().tolist() == pytest.approx([1 / 2, 1 / 3, 1 / 2])


@pytest.mark.parametrize(
    "aggregator", ["choco", "gradient_tracking", {"kind": "soft_dsgd", "weights": "optimal"}]
)
def test_methods_that_need_a_fixed_graph_are_refused(aggregator):
    with pytest.raises(dflsim.InputError, match="come and go"):
        simulate(vectors(8) | {"topology": MOVING, "aggregator": aggregator})


def test_sparse_gossip_mixes_among_moving_nodes():
    scenario = vectors(8) | {"topology": MOVING, "duration": 30, "compression": {"ratio": 0.25}}
    scenario["eval"] = {"every": 30}
    mixed, alone = (run(scenario | {"aggregator": name}).summary for name in ("dflaa", "local"))
    assert mixed["consensus_distance"] < 0.8 * alone["consensus_distance"]


def test_path_loss_follows_the_distance():
    channel = {"kind": "rayleigh", "reference_snr_db": 40, "coherence": 1, "loss": 0.1}
    network = build_network(load_scenario({"topology": MOVING, "channel": channel, "duration": 60}))
    graph, losses, expected = network.graph, network.losses()[0], []
    times = np.concatenate([np.arange(start, min(end, 60), 0.01) for start, end in graph.contacts.spells(0)])
    for time in times:
        ends = graph.motion.positions([graph.sources[0], graph.targets[0]], time)
        expected.append(0.9 * math.exp(-(math.dist(*ends) ** 3) / 1e4))
    assert np.ptp(expected) > 0.3
    for time, share in list(zip(times, expected, strict=True))[:: len(times) // 10]:
        assert losses.take(5000, time).bit_count() / 5000 == pytest.approx(share, abs=0.025)
    assert 1 - network.loss[0] == pytest.approx(np.mean(expected), abs=0.01)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (0, 9, [(2, 3), (5, 6), (9, math.inf)]),
        (1, 4, [(0, 1), (2, 3), (4, math.inf)]),
        (2.5, 5.5, [(0, 3), (5, math.inf)]),
        (2.2, 2.8, [(0, math.inf)]),
    ],
)
def test_a_node_is_down_outside_its_trace(first, last, expected):
    assert list(while_present(iter([(2, 3), (5, 6)]), first, last)) == expected
