"""Shared media, against closed forms and a naive implementation; airtime, energy and speed."""

import numpy as np
import pytest
import torch
from naive import air
from small_runs import PAIR, SMALL, chunks, simulate

import dflsim
from dflsim.measure.traffic import Traffic
from dflsim.scenario.loading import load_scenario

SLOT = 0.1
"""Of a chunk of 16 bytes, at 1280 bits a second."""
MEDIA = ["broadcast", "tdma", "aloha", "csma"]
LINE = {"kind": "inline", "links": [["a", "b"], ["b", "a"], ["b", "c"], ["c", "b"]]}


def on(kind, **keys):
    return {"medium": {"kind": kind, "bandwidth": 1280, **keys}}


def complete(nodes):
    return {"topology": {"kind": "complete", "nodes": nodes}}


def random_scenario(kind, seed, folder):
    rng = np.random.default_rng(seed)

    def spells(count, longest):
        times = rng.integers(3, longest, (count, 2)).cumsum().reshape(-1, 2) * air.TICK
        return [f"{start:.2f},{end:.2f}" for start, end in times]

    topology = {"kind": "erdos_renyi", "nodes": 6}
    if seed % 2:
        rows = [f"{a},{b},{spell}" for a in range(5) for b in range(a) for spell in spells(12, 70)]
        (folder / "met.csv").write_text("\n".join(["source,target,start,end", *rows]))
        topology = {"kind": "contacts", "path": str(folder / "met.csv")}
    rows = [f"{node},{spell}" for node in (1, 3) for spell in spells(8, 90)]
    (folder / "down.csv").write_text("\n".join(["node,down,up", *rows]))
    fading = {"kind": "rayleigh", "coherence_seconds": 0.3} if seed % 3 == 0 else {}
    return {
        **chunks(5, loss=0.2, **fading),
        **on(kind, **({"probability": 0.3} if kind == "aloha" else {})),
        "seed": seed,
        "duration": 30,
        "eval": {"every": 30},
        "topology": topology,
        "link": {
            "tries": 1 + seed // 2 % 2 * 2,
            "fec": 0.4 * (seed % 5 < 2),
            "queue": ["newest", 0, 2][seed % 3],
            "latency": 0.1 * (seed > 2),
        },
        "nodes": {"period": {"choice": [0.35, 1, 2.25, 4]}, "churn": {"path": str(folder / "down.csv")}},
    }


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", MEDIA)
def test_it_equals_a_naive_walk_through_the_slots(kind, seed, tmp_path, monkeypatch):
    transfers, observe = [], Traffic.observe

    def watch(traffic, log):
        transfers.extend(each[:4] for each in log.transfers)
        return observe(traffic, log)

    monkeypatch.setattr(Traffic, "observe", watch)
    scenario = load_scenario(random_scenario(kind, seed, tmp_path))
    result, naive = simulate(scenario), air.Medium(scenario, chunks=5)
    in_ticks = [
        (link, air.ticks(sent / 1e9), air.ticks(end / 1e9), mask) for link, sent, end, mask in transfers
    ]
    assert sum(mask > 0 for *_, mask in transfers) > 10
    assert sorted(in_ticks) == sorted(naive.transfers)
    assert result.links["dropped"].tolist() == naive.dropped
    assert result.nodes["bytes_sent"].tolist() == [16 * radio.chunks_sent for radio in naive.radios]
    # The last transmissions have not ended, so their collisions are not counted yet.
    assert (naive.collisions - result.links["collisions"]).between(0, 7).all()


def test_a_broadcast_counts_its_bytes_once_and_changes_nothing_else():
    scenario = chunks(5, loss=0.3) | complete(5) | {"duration": 10, "link": {"latency": 0.3, "jitter": 1}}
    private, shared = (simulate(scenario | {"medium": kind}).summary for kind in ("links", "broadcast"))
    assert private["bytes_sent"] == 4 * shared["bytes_sent"] == 4 * 50 * 80
    assert private["events_hash"] == shared["events_hash"]


@pytest.mark.parametrize("kind", ["tdma", "csma"])
def test_a_saturated_channel_carries_its_bandwidth_with_no_collision(kind):
    result = simulate(chunks(7) | complete(4) | on(kind) | {"duration": 51})
    # Nobody has anything to send before the first step.
    seconds = (result.metrics["time"] - 1).clip(0)
    assert result.metrics["bytes_sent"].tolist() == pytest.approx((1280 * seconds / 8).tolist())
    assert result.metrics["airtime"].tolist() == pytest.approx(seconds.tolist())
    assert result.nodes["airtime"].tolist() == pytest.approx([12.5] * 4, abs=0.7)
    assert result.summary["collisions"] == 0


@pytest.mark.parametrize(("nodes", "probability"), [(5, 0.2), (3, 0.5)])
def test_saturated_aloha_delivers_when_all_others_are_silent(nodes, probability):
    scenario = chunks(100) | complete(nodes) | on("aloha", probability=probability)
    result = simulate(scenario | {"duration": 2000, "nodes": {"period": 10}})
    delivered = (1 - probability) ** (nodes - 1)
    assert result.links["delivered"].mean() == pytest.approx(delivered, abs=0.015)
    assert result.summary["airtime"] == pytest.approx(2000 * nodes * probability, 0.03)
    receptions = result.summary["airtime"] / SLOT * (nodes - 1)
    assert result.summary["collisions"] / receptions == pytest.approx(1 - delivered, abs=0.02)


def test_hidden_terminals_collide_under_csma():
    scenario = chunks(3) | on("csma") | {"duration": 20, "topology": LINE}
    assert simulate(scenario).links["delivered"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("kind", MEDIA)
def test_push_sum_keeps_its_weight_in_a_radios_queue(kind):
    scenario = chunks(8) | on(kind) | {"topology": PAIR, "duration": 20, "aggregator": "push_sum"}
    metrics = simulate(scenario | {"nodes": {"period": 0.5}}).metrics
    assert metrics["push_sum_weight"].tolist() == pytest.approx([2] * 11, 1e-9)


@pytest.mark.parametrize("medium", ["links", "broadcast"])
def test_energy_adds_up_airtime_and_steps(medium):
    power = {"transmit": 0.5, "receive": [0.25, 0.1, 0.25], "compute": 2}
    scenario = chunks(3) | {"topology": LINE, "medium": medium, "link": {"bandwidth": 1280}, "duration": 10.5}
    result = simulate(scenario | {"nodes": {"power": power}})
    sending = np.array([3, 6 if medium == "links" else 3, 3])
    assert result.nodes["airtime"].tolist() == pytest.approx(sending)
    assert result.nodes["energy"].tolist() == pytest.approx(0.5 * sending + [0.75, 0.6, 0.75] + 20)
    assert result.summary["energy"] == result.metrics["energy"].iloc[-1] == result.nodes["energy"].sum()


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.LSTM(4, 10, batch_first=True)

    def forward(self, images):
        return self.cell(images[:, 0])[0][:, -1]


@pytest.mark.parametrize(
    ("model", "products"),
    # Inputs and an initial state need no gradient, so their products are done twice and the others thrice.
    [({"hidden": [8]}, 2 * 16 * 8 + 3 * 8 * 10), (Recurrent(), 4 * 2 * 4 * 40 + (2 + 3 * 3) * 10 * 40)],
)
def test_a_steps_time_follows_from_the_models_arithmetic(model, products):
    scenario = SMALL | {"topology": PAIR, "duration": 5, "model": model, "nodes": {"speed": [1e6, 2e6]}}
    scenario |= {"data": SMALL["data"] | {"partition": "iid"}, "train": {"steps": 3, "batch_size": 40}}
    nodes = simulate(scenario).nodes
    # Three batches are one pass over a node's 100 rows.
    assert nodes["period"].tolist() == pytest.approx([2 * products * 100 / speed for speed in (1e6, 2e6)])
    assert nodes["activations"].tolist() == (5 // nodes["period"]).tolist()


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        (chunks(1) | {"nodes": {"speed": 1e9}}, "no matrix product"),
        ({"nodes": {"speed": 1e9, "period": 2}}, "not both"),
        ({"server": {}, "medium": "tdma"}, "is for gossip"),
        ({"medium": "csma", "link": {"bandwidth": 1e5}}, "one bandwidth for all"),
        (
            {"medium": "csma", "topology": PAIR | {"links": [{"source": 0, "target": 1, "bandwidth": 9}]}},
            "own",
        ),
        ({"medium": "tdma", "send": "max_age", "aggregator": "robust_push_sum"}, "own running sum"),
        (chunks(99) | {"medium": {"kind": "aloha", "probability": 1e-6}}, "slots in a message"),
    ],
)
def test_what_has_no_meaning_is_refused(scenario, reason):
    with pytest.raises(dflsim.InputError, match=reason):
        simulate(scenario)
