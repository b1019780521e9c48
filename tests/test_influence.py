"""Influence and link weights, and what a run without training knows."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from small_runs import HARSH, ON_THE_AIR, SMALL, chunks, final_models, run, simulate, vectors

import dflsim
from dflsim.learning.data import Data

NODES, CHUNKS = 4, 6


class UnitUpdates(dflsim.Dataset):
    """Node i's target is the unit vector i, once in each chunk."""

    def load(self, seed, nodes, root):
        targets, inputs = np.tile(np.eye(nodes, dtype=np.float32), CHUNKS), np.zeros((nodes, 1), np.float32)
        return Data(inputs, targets, inputs, targets, owners=np.arange(nodes))


class Accumulator(torch.nn.Module):
    """Always answers 0, so a step at rate 1 adds the node's target to the weights, whatever they are."""

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(NODES * CHUNKS))

    def forward(self, rows):
        return (self.weights - self.weights.detach()).expand(len(rows), -1)


class PerChunk(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        return np.array([message.mask * node.rng.random(CHUNKS) for message in inbox])


GOSSIP = {"topology": {"nodes": NODES, "degree": 1}, "duration": 12}
SERVER = {"server": {"clients": NODES, "participation": 0.7, "rounds": 12, "lr": 0.6}}


@pytest.mark.parametrize(
    "method",
    [
        *(GOSSIP | {"aggregator": {"fill": fill}} for fill in ("arrival", "current", "zero")),
        *(
            GOSSIP | {"aggregator": kind}
            for kind in ("balanced", "swift", "push_sum", "push_sum_scaled", "robust_push_sum")
        ),
        GOSSIP | {"aggregator": {"kind": "swift", "skip": 2}},
        GOSSIP | {"aggregator": PerChunk},
        GOSSIP | ON_THE_AIR | {"topology": ON_THE_AIR["topology"] | {"nodes": NODES}},
        SERVER,
    ],
    ids=lambda method: str(method.get("aggregator", "server")),
)
def test_influence_equals_unit_updates_pushed_through_the_real_mixes(method):
    scenario = HARSH | method | {"channel": {"loss": 0.3, "chunk_bytes": 4 * NODES}}
    scenario |= {"data": {"dataset": UnitUpdates}, "model": Accumulator(), "train": {"lr": 1, "steps": 1}}
    result, models = final_models(scenario)
    weights = models.reshape(-1, NODES).mean(0)
    assert result.summary["status"] == "complete"
    np.testing.assert_allclose(result.nodes["influence"], weights / weights.sum(), rtol=1e-4)
    assert result.summary["bias"] == pytest.approx(
        np.abs(weights / weights.sum() - 1 / NODES).sum() / 2, abs=1e-5
    )
    gain = weights.sum() / result.summary["activations"] * NODES
    assert result.summary["update_gain"] == pytest.approx(gain, rel=1e-4)


class FixedUpdates(dflsim.Dataset):
    """Every step of node i adds row i to the `Accumulator`."""

    rows: list[list[float]]

    def load(self, seed, nodes, root):
        targets, inputs = np.array(self.rows, np.float32), np.zeros((nodes, 1), np.float32)
        return Data(inputs, targets, inputs, targets, owners=np.arange(nodes))


def sparse(kind, feedback="sapef", ratio=0.25):
    return {"compression": {"kind": kind, "ratio": ratio, "feedback": feedback}}


@pytest.mark.parametrize(
    "method",
    [
        GOSSIP | sparse("topk"),
        GOSSIP | sparse("topk") | {"send": {"kind": "every", "steps": 2}},
        GOSSIP | sparse("topk", "none") | {"aggregator": "fixed_mix", "ties": "together"},
        GOSSIP | sparse("topk", {"residual": "leak", "alpha": {"linear": [0.2, 1]}}),
        GOSSIP | sparse("randk", "ef", 0.5) | {"attack": {"kind": "label_flip", "nodes": [1]}},
        SERVER | sparse("topk", {"residual": "leak"}),
        SERVER | sparse("randk") | {"aggregator": {"kind": "fedavg", "average": "senders"}},
    ],
    ids=["sapef", "silent steps", "no feedback", "leak", "attacker", "server", "senders"],
)
def test_sparse_influence_equals_unit_updates_with_the_choices_held_fixed(method, monkeypatch):
    def with_updates(rows):
        keys = {"data": {"dataset": FixedUpdates(rows=rows.tolist())}, "model": Accumulator()}
        keys |= {"channel": {"loss": 0.3, "chunk_bytes": 16}, "train": {"lr": 1, "steps": 1}}
        return final_models(HARSH | method | keys | {"eval": {"every": 2}})

    choices, choose = [], dflsim.Sparsifier.choose
    monkeypatch.setattr(
        dflsim.Sparsifier, "choose", lambda *given: choices.append(choose(*given)) or choices[-1]
    )
    result, _ = with_updates(np.random.default_rng(0).normal(size=(NODES, NODES * CHUNKS)))
    replayed, honest = itertools.cycle(choices), result.nodes["honest"].to_numpy()
    monkeypatch.setattr(dflsim.Sparsifier, "choose", lambda *_: next(replayed))
    units = np.eye(NODES)[:, :, None].repeat(NODES * CHUNKS, 2) * np.where(honest, 1, -1)[:, None]
    weights = np.array([with_updates(rows)[1][honest].mean() for rows in units])

    np.testing.assert_allclose(result.nodes["influence"], weights / weights.sum(), rtol=1e-4)
    gain = weights.sum() / result.summary["activations"] * NODES
    assert result.summary["update_gain"] == pytest.approx(gain, rel=1e-4)


def test_a_sample_of_coordinates_is_close_to_all_of_them():
    scenario = vectors(4000) | sparse("randk", ratio=0.1) | {"topology": {"nodes": 6}, "duration": 30}
    scenario |= {"nodes": {"period": {"choice": [0.5, 2]}}, "channel": {"loss": 0.3, "chunk_bytes": 100}}
    sampled, exact = (simulate(scenario | {"record": {"influence_chunks": count}}) for count in (16, 200))
    assert 0 < np.abs(sampled.nodes["influence"] - exact.nodes["influence"]).sum() / 2 < 0.03
    assert sampled.summary["update_gain"] == pytest.approx(exact.summary["update_gain"], rel=0.05)


def test_nodes_that_never_mix_count_by_their_steps():
    scenario = {"topology": {"nodes": 2}, "nodes": {"period": [1, 3]}, "aggregator": "local", "duration": 30}
    result = simulate(scenario)
    assert result.nodes["influence"].tolist() == pytest.approx([0.75, 0.25])
    assert (result.summary["bias"], result.summary["update_gain"]) == pytest.approx((0.25, 1))


def test_bias_against_the_shares_of_the_data():
    scenario = {
        "topology": {"nodes": 2},
        "aggregator": "local",
        "duration": 2,
        "record": {"bias_against": "data"},
    }
    scenario |= SMALL | {"data": SMALL["data"] | {"partition": {"kind": "dirichlet", "alpha": 0.3}}}
    result = run(scenario)
    assert result.summary["bias"] == pytest.approx(abs(result.nodes["samples"][0] / 200 - 0.5))
    assert result.summary["bias"] > 0.01


def test_models_settle_where_influence_says():
    scenario = chunks(5, loss={"uniform": [0, 0.5]}) | {
        "topology": {"nodes": 4, "degree": 1},
        "duration": 400,
    }
    scenario |= {"nodes": {"period": [0.5, 1, 2, 3]}, "train": {"lr": 0.04, "steps": 1}}
    result, models = final_models(scenario)
    targets = dflsim.Scenario.model_validate(scenario).data.load(0, 4).train_y
    miss = np.linalg.norm(models.mean(0) - result.nodes["influence"].to_numpy() @ targets)
    assert miss < 0.25 * np.linalg.norm(models.mean(0) - targets.mean(0))


@pytest.mark.parametrize(
    "keys",
    [
        {"aggregator": "median"},
        {"compression": "topk"},
        {"compression": "randk", "aggregator": "median"},
        {"compression": "randk", "aggregator": "choco"},
        {"compression": "randk", "attack": "sign_flip"},
        {"compression": "randk", "record": {"influence_chunks": 0}},
        {"attack": "sign_flip"},
        {"aggregator": "choco", "compression": "sign"},
        {"record": {"influence_chunks": 0}},
    ],
)
def test_influence_is_empty_where_it_is_not_known(keys):
    result = simulate(vectors(20) | {"duration": 3} | keys)
    assert result.nodes["influence"].isna().all()
    assert result.summary["bias"] is result.summary["update_gain"] is None


@pytest.mark.parametrize(
    ("keys", "unknown"),
    [
        (GOSSIP, []),
        (GOSSIP | ON_THE_AIR, []),
        (GOSSIP | {"aggregator": "robust_push_sum"}, []),
        (GOSSIP | {"aggregator": "trimmed_mean", "attack": "alie"}, ["weight"]),
        (GOSSIP | {"compression": {"kind": "randk", "ratio": 0.6}}, []),
        (GOSSIP | {"compression": {"kind": "topk", "ratio": 0.6}}, ["chunk_aoi", "weight"]),
        (GOSSIP | {"aggregator": "choco", "compression": "qsgd"}, ["weight"]),
        (SERVER, []),
        (SERVER | {"aggregator": "scafcom", "compression": "topk"}, ["chunk_aoi", "weight"]),
    ],
)
def test_a_run_without_training_has_the_same_network_figures(keys, unknown):
    trained, untrained = run(SMALL | HARSH | keys), simulate(SMALL | HARSH | keys)
    assert trained.summary["events_hash"] == untrained.summary["events_hash"]
    assert trained.links["chunk_aoi"].notna().all()
    assert untrained.links[unknown].isna().all(axis=None)
    pd.testing.assert_frame_equal(trained.links.drop(columns=unknown), untrained.links.drop(columns=unknown))
    expected = np.nan if "chunk_aoi" in unknown else trained.nodes["influence"]
    np.testing.assert_allclose(untrained.nodes["influence"], expected)
    for name, column in untrained.metrics.items():
        if name.startswith(("accuracy", "loss", "consensus")) or (
            ("chunk_aoi" in name or name == "bias") and "chunk_aoi" in unknown
        ):
            assert column.isna().all(), name
        else:
            np.testing.assert_allclose(column, trained.metrics[name], err_msg=name)
    assert {untrained.summary[name] for name in ("accuracy", "loss", "auc", "weights_hash")} == {None}


def test_the_trace_explains_the_weights(tmp_path):
    scenario = chunks(30, loss={"uniform": [0, 0.7]}) | {"link": HARSH["link"], "nodes": HARSH["nodes"]}
    result = simulate(
        scenario | {"aggregator": {"tau": 2}, "duration": 30, "record": {"trace": True}}, tmp_path
    )
    trace, step = result.trace, ["time", "receiver"]
    raw = np.exp((trace.groupby(step)["age"].transform("min") - trace["age"]) / 2) / trace["q_hat"].clip(0.05)
    np.testing.assert_allclose(
        trace["weight"], raw / (1 + raw.groupby([trace[key] for key in step]).transform("sum"))
    )

    shares = (trace["weight"] * trace["completeness"]).groupby([trace["sender"], trace["receiver"]]).sum()
    links = result.links.set_index(["source", "target"])
    steps = result.nodes["activations"][result.links["target"]].to_numpy()
    np.testing.assert_allclose(links["weight"] * steps, shares.reindex(links.index, fill_value=0))


def test_bias_without_training_follows_the_real_partition():
    keys = {"topology.nodes": 20, "data.partition": {"kind": "dirichlet", "alpha": 0.01}, "duration": 10}
    trained, untrained = (run("quickstart", overrides=keys, train=train) for train in (True, False))
    assert (trained.nodes["samples"] == 0).any()
    assert untrained.nodes["samples"].tolist() == trained.nodes["samples"].tolist()
    assert untrained.summary["bias"] == trained.summary["bias"]


def test_bias_is_left_empty_where_the_labels_cannot_be_had(tmp_path):
    data = {"dataset": "cifar10", "root": tmp_path, "partition": "dirichlet"}
    result = simulate({"data": data, "model": "linear", "duration": 3})
    assert result.summary["bias"] is None
    assert result.nodes["samples"].isna().all()
    assert result.summary["chunk_aoi"] > 0
