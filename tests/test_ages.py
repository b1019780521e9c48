"""Age of Information, against its closed form and a naive integration."""

import numpy as np
import pytest
import torch
from small_runs import HARSH, PAIR, assert_same, chunks, run, simulate, vectors

import dflsim


@pytest.mark.parametrize(
    ("period", "delay", "delivery"), [(1, 0, 1), (1, 0, 0.5), (0.5, 2, 0.2), (2, 0.3, 0.9)]
)
def test_chunk_aoi_has_its_closed_form(period, delay, delivery):
    scenario = {"topology": PAIR, "nodes": {"period": period}, "link": {"latency": delay}}
    summary = simulate(chunks(200, loss=1 - delivery) | scenario | {"duration": 1000 * period}).summary
    assert summary["chunk_aoi"] == pytest.approx(delay + period * (2 - delivery) / (2 * delivery), rel=0.012)
    assert summary["mean_aoi"] == pytest.approx(delay + period / 2, rel=0.005)
    assert summary["peak_aoi"] == pytest.approx(delay + period)


def test_a_link_that_delivers_nothing_ages_from_the_start():
    link = simulate({"topology": PAIR, "channel": {"loss": 1}, "duration": 10}).links.iloc[0]
    assert (link["chunk_aoi"], link["mean_aoi"], link["max_aoi"]) == (5, 5, 10)
    assert np.isnan(link["peak_aoi"])


def integrated(deliveries, places, start, end):
    """The time average of the places' mean age, from deliveries of (arrival, sending time, places)."""
    stamps, area, before = np.zeros(places), 0.0, start
    for now, sent, arrived in [*(each for each in deliveries if each[0] <= end), (end, 0, [])]:
        if now > before:
            area += (now - before) * ((now + before) / 2 - stamps.mean())
            before = now
        stamps[arrived] = np.maximum(stamps[arrived], sent)
    return area / (end - start)


def share_over(deliveries, places, end, age):
    stamps, seconds, before = np.zeros(places), 0.0, 0.0
    for now, sent, arrived in [*deliveries, (end, 0, [])]:
        seconds += (now - (stamps + age).clip(before, now)).mean()
        stamps[arrived], before = np.maximum(stamps[arrived], sent), now
    return seconds / end


class Remembered(dflsim.Sparsifier):
    """Notes the coordinates of each message."""

    reads_values = False

    def select(self, vector, count, rng):
        CHOSEN.append(np.sort(rng.choice(len(vector), count, replace=False)))
        return torch.from_numpy(CHOSEN[-1])


CHOSEN = []


@pytest.mark.parametrize(("sparse", "count"), [(False, 3), (False, 150), (True, 20)])
@pytest.mark.parametrize("seed", [0, 1])
def test_all_ages_equal_a_naive_integration(monkeypatch, seed, sparse, count):
    from dflsim.methods.gossip.weighting_rule import DenseAgent
    from dflsim.methods.protocol import Agent

    # With one sender, perfect clocks and no airtime, a message's header and `born` are true times.
    received = []
    for kind in (Agent, DenseAgent):
        monkeypatch.setattr(
            kind, "receive", lambda _, m: received.append((m.born, m.payload.stamp, m.step, m.mask))
        )
    CHOSEN.clear()
    scenario = chunks(5 if sparse else count, loss=0.6) | {"topology": PAIR, "seed": seed}
    scenario["record"] = {"aoi_thresholds": [2, 4.5]}
    scenario |= {"link": {"latency": 0.3, "jitter": 3}, "duration": 60, "eval": {"every": 20}}
    scenario["nodes"] = {"period": [0.7, 1e9], "period_variation": 0.5}
    result = simulate(scenario | ({"compression": {"kind": Remembered, "ratio": 0.3}} if sparse else {}))

    places = [CHOSEN[step - 1][mask.repeat(2)] if sparse else mask for _, _, step, mask in received]
    by_place = [(now / 1e9, sent / 1e9, at) for (now, sent, *_), at in zip(received, places, strict=True)]
    by_message = [(now, sent, [0]) for now, sent, _ in by_place]
    peaks, newest = [], 0
    for now, sent, _ in by_message:
        if sent > newest:
            peaks.append(now - newest)
            newest = sent
    assert 10 < len(peaks) < len(received), "some messages should be overtaken"

    link = result.links.iloc[0]
    assert link["chunk_aoi"] == pytest.approx(integrated(by_place, count, 0, 60), rel=1e-5)
    assert link["mean_aoi"] == pytest.approx(integrated(by_message, 1, 0, 60))
    assert link["peak_aoi"] == pytest.approx(np.mean(peaks))
    assert link["max_aoi"] == pytest.approx(max(*peaks, 60 - newest))
    assert result.link_history["age"].iloc[-1] == pytest.approx(60 - newest)
    recent = [integrated(by_place, count, end - 20, end) for end in (20, 40, 60)]
    assert result.metrics["recent_chunk_aoi"][1:].tolist() == pytest.approx(recent, rel=1e-5)

    for age in (2, 4.5):
        over = share_over(by_place, count, 60, age)
        assert result.summary[f"chunk_aoi_over_{age}"] == pytest.approx(over, rel=1e-5)
    for percent in (50, 95, 99):
        age = result.summary[f"chunk_aoi_p{percent}"]
        more, less = (share_over(by_place, count, 60, age * factor) for factor in (0.99, 1.01))
        assert less < 1 - percent / 100 < more
    assert result.sawtooth["time"].tolist() == [now for now, _, _ in by_message]
    stamps = np.maximum.accumulate([sent for _, sent, _ in by_message])
    assert result.sawtooth["age"].to_numpy() == pytest.approx(result.sawtooth["time"] - stamps)


def test_a_random_coordinate_ages_like_a_lossy_chunk():
    scenario = chunks(50, loss=0.2) | {"topology": PAIR, "compression": {"kind": "randk", "ratio": 0.5}}
    assert simulate(scenario | {"duration": 300}).summary["chunk_aoi"] == pytest.approx(1.6 / 0.8, rel=0.04)


def test_topk_of_everything_ages_like_a_dense_message():
    result = run(vectors(40) | {"topology": PAIR, "compression": {"ratio": 1}, "duration": 10})
    assert result.summary["chunk_aoi"] == pytest.approx(0.5)


def test_the_distribution_of_age_has_its_closed_form():
    # Half of the chunks are renewed each second, so a share of 2^-k is older than k seconds.
    scenario = {"topology": PAIR, "duration": 1000, "record": {"aoi_thresholds": [0, 1.5, 5]}}
    result = simulate(chunks(2000, loss=0.5) | scenario)
    expected = {"over_0": 1, "over_1.5": 0.375, "over_5": 1 / 32, "p50": 1, "p95": 4.4, "p99": 6.72}
    for name, value in expected.items():
        assert result.summary[f"chunk_aoi_{name}"] == pytest.approx(value, rel=0.01)
    assert result.ages.set_index("quantile")["chunk_age"][0.95] == result.summary["chunk_aoi_p95"]
    assert result.sawtooth["chunk_age"][20:].mean() == pytest.approx(1, rel=0.03)


def test_percentiles_weigh_links_whose_ages_barely_vary():
    links = [
        {"source": name, "target": "z", "latency": delay}
        for name, delay in zip("abc", (1, 3, 8), strict=True)
    ]
    scenario = {"topology": {"kind": "inline", "links": links}, "nodes": {"period": [0.02, 1e9, 0.02, 0.02]}}
    summary = simulate(chunks(1) | scenario | {"duration": 40}).summary
    assert (summary["chunk_aoi_p50"], summary["chunk_aoi_p95"]) == pytest.approx((3.01, 8.02), rel=0.01)


def ring(nodes, **more):
    topology = {"kind": "ring", "nodes": nodes}
    return vectors(8) | {"topology": topology, "ties": "together", "nodes": {"period": 0.5}} | more


@pytest.mark.parametrize(
    "method",
    [
        *({"aggregator": kind} for kind in ("dflaa", "swift", "robust_push_sum", "median", "choco")),
        {"compression": {"kind": "topk", "ratio": 0.5}},
        {"record": {"aoi_origins": 2}},
    ],
)
def test_network_aoi_on_a_ring_has_its_closed_form(method):
    # Until a first step has come round, its age is the time itself. Over d hops that saves d (d - 1) p^2 / 2.
    saved = np.mean([hops * (hops - 1) * 0.5**2 / 2 for hops in range(1, 6)])
    summary = simulate(ring(6, duration=20, **method)).summary
    assert summary["network_aoi"] == pytest.approx((6 - 1) * 0.5 / 2 - saved / 20)


def test_network_aoi_counts_only_what_enters_a_model():
    assert simulate(ring(3, duration=20, aggregator="local")).summary["network_aoi"] == 10
    assert simulate(ring(3, duration=20, record={"aoi_origins": 0})).summary["network_aoi"] is None


@pytest.mark.parametrize("aggregator", ["dflaa", "ad_psgd"])
def test_network_aoi_equals_a_naive_replay_of_the_trace(tmp_path, aggregator):
    scenario = vectors(64) | HARSH | {"topology": {"nodes": 6, "degree": 2}, "duration": 30}
    scenario |= {
        "aggregator": aggregator,
        "record": {"trace": True},
        "channel": {"loss": 0.5, "chunk_bytes": 64},
    }
    result = simulate(scenario | {"nodes": {"period": [1, 0.7, 1.3, 0.9, 2.3, 1.1]}}, tmp_path)
    periods, used = result.nodes["period"], result.trace.query("weight > 0")
    known, sent, area, before = np.zeros((6, 6)), {}, np.zeros(6), 0
    steps = sorted(
        (round(k * p, 9), node, k) for node, p in enumerate(periods) for k in range(1, int(30 / p) + 1)
    )
    for now, node, step in [*steps, (30, 0, 0)]:
        area += (now - before) * ((now + before) / 2 - (known.sum(1) - known.diagonal()) / 5)
        known[node, node], before = now, now
        sent[node, step] = known[node].copy()
        for row in used[np.isclose(used["time"], now) & (used["receiver"] == node)].itertuples():
            known[node] = np.maximum(known[node], sent[row.sender, row.sender_step])
    assert result.nodes["network_aoi"].to_numpy() == pytest.approx(area / 30, rel=1e-6)
    assert result.metrics["network_aoi"].iloc[-1] == pytest.approx(area.mean() / 30, rel=1e-6)


def test_bias_over_time_is_that_of_the_updates_so_far():
    scenario = vectors(8) | {"topology": PAIR, "aggregator": "local", "nodes": {"period": [1, 2.5]}}
    result = simulate(scenario | {"duration": 5, "eval": {"every": 1}})
    assert np.isnan(result.metrics["bias"][0])
    assert result.metrics["bias"][1:].tolist() == pytest.approx(
        [0.5, 0.5, 3 / 4 - 0.5, 4 / 5 - 0.5, 5 / 7 - 0.5]
    )
    assert result.metrics["bias"].iloc[-1] == result.summary["bias"]


def test_up_share_is_the_time_in_reach_and_not_down(tmp_path):
    (path := tmp_path / "met.csv").write_text(
        "source,target,start,end\na,b,0,1000\nb,c,500,600\nb,c,1700,2500\n"
    )
    scenario = vectors(8) | {"topology": {"kind": "contacts", "path": path}, "duration": 2000}
    scenario["nodes"] = {"period": 100}
    assert simulate(scenario).links["up_share"].tolist() == [0.5, 0.5, 0.2, 0.2]
    flapping = scenario | {"link": {"flap": {"up": 1.5, "down": 0.5}}}
    assert simulate(flapping).links["up_share"].tolist() == pytest.approx([0.375] * 2 + [0.15] * 2, rel=0.08)
    assert simulate(flapping | {"topology": PAIR}).links["up_share"][0] == pytest.approx(0.75, rel=0.04)


def test_positions_are_stored_with_the_run(tmp_path):
    (path := tmp_path / "ways.csv").write_text("time,node,x,y\n0,a,0,0\n10,a,20,0\n5,b,3,4\n10,b,3,4\n")
    topology = {"kind": "mobile", "range": 10, "mobility": path}
    result = simulate(vectors(8) | {"topology": topology, "duration": 10}, tmp_path / "run")
    assert_same(dflsim.load(tmp_path / "run"), result)
    assert result.nodes[["x", "y"]].to_numpy().tolist() == [[0, 0], [3, 4]]
    moving, late = (rows for _, rows in result.positions.groupby("node"))
    assert moving["x"].to_numpy() == pytest.approx(2 * moving["time"])
    assert late["time"].min() == 5
