"""Nodes that leave, and links that flap."""

import numpy as np
import pytest
from small_runs import PAIR, chunks, final_models, simulate, trace_of, vectors

import dflsim

COMPLETE = vectors(8) | {"topology": {"kind": "complete", "nodes": 3}}


@pytest.fixture
def outages(tmp_path):
    def nodes(rows):
        (tmp_path / "outages.csv").write_text(f"node,down,up\n{rows}\n")
        return {"nodes": {"churn": {"path": tmp_path / "outages.csv"}}}

    return nodes


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        ("a,2.5,6.25", [1, 2, 7.25, 8.25, 9.25]),
        ("a,0,8", [9, 10]),
        ("a,3,", [1, 2]),
        ("a,5.5,9\na,1.5,1.75\na,2.5,5.5", [1, 10]),
    ],
)
def test_an_outage_loses_the_training_under_way(tmp_path, outages, rows, steps):
    scenario = vectors(8) | outages(rows) | {"topology": PAIR, "duration": 10, "eval": {"every": 0.25}}
    scenario["nodes"]["period"] = [1, 99]
    metrics = simulate(scenario).metrics
    assert metrics["time"][metrics["activations"].diff() > 0].tolist() == steps


@pytest.mark.parametrize("aggregator", ["dflaa", "swift", "median", "fedavg"])
def test_a_neighbour_that_has_gone_stops_counting(tmp_path, outages, aggregator):
    scenario = COMPLETE | outages("0,2.5,6.5") | {"aggregator": aggregator, "duration": 9}
    trace = trace_of(scenario, tmp_path / "out")
    assert trace.query("receiver == 2 and sender == 0")["time"].tolist() == [1, 2, 8, 9]
    assert trace.query("receiver == 2 and sender == 1")["time"].tolist() == list(range(1, 10))


@pytest.mark.parametrize("aggregator", ["dflaa", "swift", "median", "choco"])
def test_the_others_settle_without_a_node_that_has_gone_and_it_keeps_its_model(outages, aggregator):
    scenario = COMPLETE | {"aggregator": aggregator, "train": {"lr": 0.1}}
    _, before = final_models(scenario | {"duration": 2})
    _, after = final_models(scenario | outages("0,2.5,") | {"duration": 50})
    _, never_there = final_models(scenario | outages("0,0,") | {"duration": 50})
    np.testing.assert_array_equal(after[0], before[0])
    if aggregator != "choco":
        np.testing.assert_allclose(after[1:], never_there[1:], atol=1e-4)


def test_a_node_that_is_down_receives_nothing(outages):
    link = simulate(vectors(8) | outages("b,2.5,6.5") | {"topology": PAIR, "duration": 10}).links.iloc[0]
    assert (link["messages"], link["delivered"], link["max_aoi"]) == (10, 0.6, 5)


def test_a_message_under_way_does_not_outlive_its_sender(tmp_path, outages):
    scenario = vectors(8) | outages("a,2.5,") | {"topology": PAIR, "link": {"latency": 0.75}, "duration": 9}
    assert trace_of(scenario, tmp_path / "out")["time"].tolist() == [2]


def test_random_churn_has_its_steady_state_from_the_start():
    nodes = {"period": 1e-3, "churn": {"up": 30, "down": 10}}
    result = simulate(
        vectors(1) | {"topology": {"kind": "ring", "nodes": 1000}, "nodes": nodes, "duration": 1e-3}
    )
    assert result.nodes["activations"].mean() == pytest.approx(0.75, abs=0.04)


def test_steps_under_random_churn():
    # An exponential spell of mean u holds 1 / (exp(p / u) - 1) whole steps.
    scenario = {"topology": {"kind": "ring", "nodes": 20}, "nodes": {"churn": {"up": 3, "down": 2}}}
    steps = simulate(vectors(1) | scenario | {"duration": 1000}).summary["activations"]
    assert steps == pytest.approx(20 * 1000 / 5 / np.expm1(1 / 3), rel=0.04)


def test_a_flapping_link_delivers_and_counts_only_while_it_is_up(tmp_path):
    scenario = chunks(4) | {"topology": PAIR, "link": {"flap": {"up": 3, "down": 1}}, "duration": 4000}
    result = simulate(scenario | {"record": {"trace": True}}, tmp_path)
    assert result.links["delivered"][0] == pytest.approx(0.75, abs=0.03)
    assert len(result.trace) == round(4000 * result.links["delivered"][0])
    assert (result.trace["age"] == 0).all()


def test_a_server_samples_the_clients_that_are_up(outages):
    scenario = vectors(8) | {"server": {"clients": 4, "participation": 0.5, "rounds": 10}}
    assert simulate(scenario | outages("0,0,\n3,0,")).nodes["activations"].tolist() == [0, 10, 10, 0]
    summary = simulate(scenario | outages("0,0,\n1,0,\n2,0,\n3,0,")).summary
    assert (summary["status"], summary["activations"], summary["time"]) == ("complete", 0, 10)


def test_an_unknown_node_is_named(outages):
    with pytest.raises(dflsim.InputError, match=r"outages\.csv: no node is called 'c'"):
        simulate(outages("c,1,2") | {"topology": PAIR})
