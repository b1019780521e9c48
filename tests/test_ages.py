"""Age of Information, against its closed form and a naive integration."""

import numpy as np
import pytest
import torch
from small_runs import PAIR, chunks, run, simulate, vectors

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


class Remembered(dflsim.Sparsifier):
    """Notes the coordinates of each message."""

    reads_values = False

    def select(self, vector, count, rng):
        CHOSEN.append(np.sort(rng.choice(len(vector), count, replace=False)))
        return torch.from_numpy(CHOSEN[-1])


CHOSEN = []


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_all_ages_equal_a_naive_integration(monkeypatch, seed, sparse):
    from dflsim.methods.gossip.weighting_rule import DenseAgent
    from dflsim.methods.protocol import Agent

    # With one sender, perfect clocks and no airtime, a message's header and `born` are true times.
    received = []
    for kind in (Agent, DenseAgent):
        monkeypatch.setattr(
            kind, "receive", lambda _, m: received.append((m.born, m.payload.stamp, m.step, m.mask))
        )
    CHOSEN.clear()
    scenario = (chunks(5, loss=0.6) if sparse else chunks(3, loss=0.6)) | {"topology": PAIR, "seed": seed}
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

    link, count = result.links.iloc[0], 20 if sparse else 3
    assert link["chunk_aoi"] == pytest.approx(integrated(by_place, count, 0, 60), rel=1e-5)
    assert link["mean_aoi"] == pytest.approx(integrated(by_message, 1, 0, 60))
    assert link["peak_aoi"] == pytest.approx(np.mean(peaks))
    assert link["max_aoi"] == pytest.approx(max(*peaks, 60 - newest))
    assert result.link_history["age"].iloc[-1] == pytest.approx(60 - newest)
    recent = [integrated(by_place, count, end - 20, end) for end in (20, 40, 60)]
    assert result.metrics["recent_chunk_aoi"][1:].tolist() == pytest.approx(recent, rel=1e-5)


def test_a_random_coordinate_ages_like_a_lossy_chunk():
    scenario = chunks(50, loss=0.2) | {"topology": PAIR, "compression": {"kind": "randk", "ratio": 0.5}}
    assert simulate(scenario | {"duration": 300}).summary["chunk_aoi"] == pytest.approx(1.6 / 0.8, rel=0.04)


def test_topk_of_everything_ages_like_a_dense_message():
    result = run(vectors(40) | {"topology": PAIR, "compression": {"ratio": 1}, "duration": 10})
    assert result.summary["chunk_aoi"] == pytest.approx(0.5)
