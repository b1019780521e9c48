"""Time on the links, queues, retransmission, clocks and the order of ties."""

import numpy as np
import pytest
from small_runs import PAIR, SMALL, chunks, final_models, run, simulate, trace_of, vectors

import dflsim
from dflsim.core.framing import Framing, Section, pack, spread
from dflsim.network.coding import Code
from dflsim.scenario.build import build_network
from dflsim.scenario.loading import load_scenario

SINGLE_LINK = vectors(125) | {"topology": PAIR}
"""A message is 4,000 bits."""
WATCHED = {"nodes": {"period": [1, 0.125]}}
"""The receiver steps often, so its trace shows when each message came."""


def first_seen(scenario, out):
    return trace_of(scenario, out).groupby("sender_step")["time"].min().to_dict()


def test_transfer_time_is_size_over_bandwidth_plus_latency(tmp_path):
    scenario = SINGLE_LINK | WATCHED | {"link": {"bandwidth": 8000, "latency": 1.25}, "duration": 5}
    assert first_seen(scenario, tmp_path) == {1: 2.75, 2: 3.75, 3: 4.75}


@pytest.mark.parametrize(("bandwidth", "airtime"), [(None, 0.25), (8000, 0.5), (1e9, 0.25)])
def test_latencies_add_and_the_lower_bandwidth_holds(tmp_path, bandwidth, airtime):
    (path := tmp_path / "links.csv").write_text("source,target,latency,bandwidth\na,b,0.125,16000\n")
    scenario = {"topology": {"kind": "file", "path": path}, "link": {"latency": 1, "bandwidth": bandwidth}}
    assert first_seen(SINGLE_LINK | WATCHED | scenario | {"duration": 3}, tmp_path / "out") == {
        1: 2.125 + airtime
    }


def test_a_compressed_message_takes_the_time_of_its_real_size(tmp_path):
    scenario = (
        SINGLE_LINK | WATCHED | {"link": {"bandwidth": 1280}, "compression": {"ratio": 0.08}, "duration": 2}
    )
    assert first_seen(scenario, tmp_path) == {1: 1.5}


@pytest.mark.parametrize(
    ("queue", "steps", "dropped"),
    [
        ("newest", [1, 3, 5, 8], 7),
        ("auto", [1, 3, 5, 8], 7),
        (0, [1, 4, 7, 10], 8),
        (2, [1, 2, 3, 4], 6),
        (50, [1, 2, 3, 4], 0),
    ],
)
def test_queues(tmp_path, queue, steps, dropped):
    scenario = SINGLE_LINK | WATCHED | {"link": {"bandwidth": 1600, "queue": queue}, "duration": 13}
    result = simulate(scenario | {"record": {"trace": True}}, tmp_path)
    assert result.trace["sender_step"].unique().tolist() == steps
    assert result.links["dropped"][0] == dropped
    assert result.summary["bytes_sent"] == 500 * result.links["messages"][0]


def test_push_sum_queues_each_message_and_warns_once_it_cannot():
    scenario = SINGLE_LINK | {"topology": {"kind": "ring", "nodes": 2}, "aggregator": "push_sum"}
    result = simulate(scenario | {"link": {"bandwidth": 1600}, "duration": 30})
    assert result.links["dropped"].sum() == 0
    np.testing.assert_allclose(result.metrics["push_sum_weight"], 2)
    with pytest.warns(dflsim.ScenarioWarning, match="dropped from full queues"):
        dflsim.run(scenario | {"link": {"bandwidth": 1600, "queue": 1}}, train=False)


def test_age_on_a_saturated_link():
    # A message waits half a period on average and takes T; the next comes T later.
    airtime, period = 1.0, 0.0371
    scenario = SINGLE_LINK | {
        "link": {"bandwidth": 4000},
        "nodes": {"period": [period, 100]},
        "duration": 400,
    }
    summary = simulate(scenario).summary
    assert summary["mean_aoi"] == pytest.approx(1.5 * airtime + period / 2, rel=0.003)
    assert summary["peak_aoi"] == pytest.approx(2 * airtime + period / 2, rel=0.003)
    fifo = simulate(scenario | {"link": {"bandwidth": 4000, "queue": 3}}).summary
    assert fifo["mean_aoi"] == pytest.approx(4.5 * airtime - period / 2, rel=0.01)


def test_jitter_adds_its_mean_to_the_age():
    summary = simulate(SINGLE_LINK | {"link": {"jitter": 0.6, "latency": 2}, "duration": 2000}).summary
    assert summary["mean_aoi"] == pytest.approx(0.5 + 2 + 0.3, abs=0.015)


def test_an_overtaken_message_never_replaces_a_newer_one(tmp_path):
    scenario = SINGLE_LINK | WATCHED | {"link": {"jitter": 5}}
    steps = trace_of(scenario, tmp_path / "dense")["sender_step"]
    assert steps.is_monotonic_increasing
    assert steps.nunique() < 70
    used_once = trace_of(scenario | {"aggregator": "push_sum"}, tmp_path / "shares")["sender_step"]
    assert used_once.is_unique
    assert not used_once.is_monotonic_increasing
    assert set(used_once) >= set(range(1, 96))


@pytest.mark.parametrize("tries", [1, 2, 4])
def test_retransmission_costs_bytes(tries):
    result = simulate(chunks(400, loss=0.4) | {"topology": PAIR, "link": {"tries": tries}})
    assert result.links["delivered"][0] == pytest.approx(1 - 0.4**tries, abs=0.006)
    assert result.summary["bytes_sent"] / (100 * 6400) == pytest.approx((1 - 0.4**tries) / 0.6, rel=0.01)
    assert result.summary["bytes_delivered"] == round(100 * 6400 * result.links["delivered"][0])


class LosesHalfAtFirst(dflsim.Channel):
    def arrivals(self, link, chunks):
        return (np.arange(chunks) % 2 == 0) | (np.arange(chunks) >= 8)


def test_a_retransmission_takes_a_round_trip_and_its_own_airtime(tmp_path):
    link = {"tries": 3, "latency": 0.125, "bandwidth": 4096}
    scenario = chunks(8, kind=LosesHalfAtFirst) | WATCHED | {"topology": PAIR, "link": link, "duration": 1.9}
    assert first_seen(scenario, tmp_path) == {1: 1 + 0.25 + 2 * 0.125 + 0.125 + 0.125}


def test_steps_come_at_multiples_of_the_period_up_to_and_including_the_duration():
    result = simulate({"topology": {"nodes": 4}, "nodes": {"period": [0.1, 0.3, 0.7, 3]}, "duration": 2.1})
    assert result.nodes["activations"].tolist() == [21, 7, 3, 0]


@pytest.mark.parametrize("variation", [0.2, 1])
def test_random_step_times(variation):
    scenario = SINGLE_LINK | {"nodes": {"period": 2, "period_variation": variation}, "duration": 10_000}
    times = build_network(load_scenario(scenario)).step_times(0)
    seconds = np.array([next(times) for _ in range(20_000)]) / 1e9
    assert (seconds.mean(), seconds.std()) == pytest.approx((2, 2 * variation), rel=0.03)
    # The mean age of a renewal process is E[T^2] / 2 E[T].
    assert simulate(scenario).summary["mean_aoi"] == pytest.approx(1 + variation**2, rel=0.05)


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        ({}, {0: 1, 1: 2}),
        ({"ties": "together"}, {0: 2, 1: 2}),
        ({"link": {"latency": 1}}, {0: 1, 1: 1}),
        ({"link": {"latency": 1e-9}, "ties": "together"}, {0: 1, 1: 1}),
    ],
)
def test_tie_order(tmp_path, keys, seen):
    trace = trace_of({"topology": {"kind": "ring", "nodes": 2}, "duration": 2} | keys, tmp_path)
    assert trace[trace["time"] == 2].set_index("receiver")["sender_step"].to_dict() == seen


def test_evaluation_follows_the_steps_of_its_instant():
    metrics = simulate({"topology": {"nodes": 3}, "duration": 5, "eval": {"every": 2}}).metrics
    assert metrics[["time", "activations"]].to_numpy().tolist() == [[0, 0], [2, 6], [4, 12], [5, 15]]


@pytest.mark.parametrize("directed", [False, True])
def test_synchronous_gossip_contracts_at_the_second_eigenvalue(directed):
    scenario = {"topology": {"kind": "ring", "nodes": 8, "directed": directed}, "ties": "together"}
    scenario |= {"aggregator": "soft_dsgd", "model": {"kind": "linear", "init": "independent"}}
    metrics = run(SMALL | scenario | {"train": {"lr": 0}, "duration": 30, "eval": {"every": 15}}).metrics
    ring = np.eye(8) + np.roll(np.eye(8), 1, 0) + (not directed) * np.roll(np.eye(8), -1, 0)
    second = np.sort(np.abs(np.linalg.eigvals(ring / ring.sum(0))))[-2]
    distance = metrics["consensus_distance"]
    assert (distance[2] / distance[1]) ** (1 / 30) == pytest.approx(second, rel=1e-3)


def test_clock_offsets_matter_only_to_timestamps():
    def models(age, offset):
        nodes = {"period": {"uniform": [0.5, 2]}, "clock_offset": offset}
        scenario = {"topology": {"nodes": 6}, "nodes": nodes, "aggregator": {"age": age}, "duration": 10}
        result, models = final_models(chunks(10, loss=0.3) | scenario)
        return result.summary["weights_hash"], models

    offsets = {"uniform": [-1000, 1000]}
    reference, values = models("elapsed", 0)
    assert models("elapsed", offsets)[0] == models("timestamp", 0)[0] == reference
    assert np.abs(models("timestamp", offsets)[1] - values).max() > 0.01


def test_an_estimated_age_uses_each_clock_and_misses_only_latency(tmp_path):
    nodes = {"period": [1, 2], "clock_offset": [500, -30], "clock_drift": [0.1, -0.2]}
    scenario = SINGLE_LINK | {"link": {"bandwidth": 8000, "latency": 0.2}, "nodes": nodes, "duration": 2}
    assert trace_of(scenario, tmp_path)["age"].tolist() == pytest.approx([0.5 * 1.1 + 0.3 * 0.8])


def test_a_round_lasts_as_long_as_its_slowest_participant():
    scenario = vectors(125) | {"server": {"clients": 3, "participation": 1, "rounds": 4}}
    result = simulate(
        scenario | {"nodes": {"period": [1, 3, 2]}, "link": {"bandwidth": 8000, "latency": 0.25}}
    )
    assert result.metrics["time"].tolist() == [0, 3.75, 7.5, 11.25, 15]


def test_a_clients_second_upload_waits_for_its_first():
    scenario = {"server": {"clients": 2, "participation": 1, "rounds": 2}, "aggregator": "scaffold"}
    assert simulate(scenario | {"link": {"bandwidth": 1e5, "queue": 0}}).links["dropped"].sum() == 0


@pytest.mark.parametrize("count", [1, 23, 6000])
def test_a_retry_lands_on_the_missing_chunks_and_costs_their_bytes(count):
    rng, framing = np.random.default_rng(count), Framing([Section(4 * count - 1)], 16)
    missing = rng.random(count) < 0.5
    missing[-1] = True
    retry, expected = rng.random(missing.sum()) < 0.5, np.zeros(count, bool)
    expected[missing] = retry
    assert spread(pack(retry), pack(missing)) == pack(expected)
    assert Code(framing, 0).size(pack(missing)) == 16 * missing.sum() - 4
