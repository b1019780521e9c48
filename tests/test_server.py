"""Server rounds against closed forms, and against each other."""

import numpy as np
import pytest
import torch
from naive.comparison import SERVER, cases, compressed, method, run
from naive.server import Cser
from naive.world import World

import dflsim
from dflsim.scenario.loading import load_scenario

LOSSLESS = SERVER | {"channel": {"chunk_bytes": 64}, "model": {"hidden": [6], "norm": "batch"}}
QUADRATIC = {
    "server": {"clients": 4, "participation": 0.5, "rounds": 60},
    "data": {"dataset": "quadratic"},
    "channel": {"chunk_bytes": 16},
    "train": {"lr": 0.1},
    "eval": {"every": 30},
}


def optimum():
    return torch.tensor(load_scenario(QUADRATIC).data.load(0, 4).train_y).mean(0)


@cases(
    topk=compressed("topk", ratio=1),
    randk=compressed("randk", {"residual": "leak"}, ratio=1),
    cser=compressed("topk", ratio=1) | method("cser"),
)
def test_ratio_one_without_loss_is_uncompressed_fedavg(overrides):
    equally = {"aggregator.weighting": "equal"} if "aggregator" in overrides else {}
    torch.testing.assert_close(run(LOSSLESS, overrides).history, run(LOSSLESS, equally).history)


@cases(dense={}, sparse=compressed("topk", ratio=1))
@pytest.mark.parametrize(("weighting", "share"), [("samples", 44 / 48), ("equal", 1 / 2)])
def test_fedavg_weighs_clients_by_their_rows(overrides, weighting, share):
    owners = np.repeat([0, 1], [4, 44])
    rows = {"train_x": np.zeros((48, 1)), "train_y": owners * 1.0, "test_x": [[0.0]], "test_y": [0.5]}
    scenario = {
        "server": {"clients": 2, "participation": 1, "rounds": 1},
        "data": {"dataset": rows | {"owners": owners}, "task": "regression"},
        "model": "linear",
        # One step at this rate takes each client's bias to its own target.
        "train": {"lr": 1, "steps": 1},
    }
    bias = run(scenario, overrides | {"aggregator.weighting": weighting}).models[0, -1]
    assert float(bias) == pytest.approx(share, abs=1e-6)


def test_fedavg_on_a_quadratic_follows_its_closed_form():
    history = run(QUADRATIC, {"server": {"clients": 4, "participation": 1, "rounds": 2, "lr": 1.5}}).history
    left = (1 - 1.5 * (1 - 0.9**3)) ** 2
    torch.testing.assert_close(history[-1, 0], optimum().lerp(history[0, 0], left))


def test_scafcom_with_beta_one_and_no_compression_is_scaffold():
    torch.testing.assert_close(
        run(LOSSLESS, method("scafcom", beta=1)).history, run(LOSSLESS, method("scaffold")).history
    )


def test_control_variates_remove_the_noise_of_sampling_clients():
    assert (run(QUADRATIC, method("scaffold")).models[0] - optimum()).norm() < 1e-3
    assert (run(QUADRATIC).models[0] - optimum()).norm() > 0.1


@cases(scaffold=method("scaffold"), scafcom=method("scafcom") | compressed("topk", ratio=0.5))
def test_the_control_variate_leaves_the_clients_mean_only_under_loss(overrides):
    lossless, lossy = (
        run(QUADRATIC, overrides | {"channel.loss": loss, "server.rounds": 8}).result.metrics["control_gap"]
        for loss in (0, 0.3)
    )
    assert lossless.max() < 1e-5
    assert lossy.iloc[-1] > 0.05


def test_cser_workers_differ_by_their_errors_alone():
    """dflsim stores only w_i - e_i and each e_i on the strength of this. The naive workers keep both."""
    cser = Cser(World(load_scenario(LOSSLESS, method("cser") | compressed("topk")), traced=True))
    cser.run()
    common = cser.own - cser.e
    assert cser.e.std(0).max() > 0.01
    torch.testing.assert_close(common, common[:1].expand_as(common))


@pytest.mark.parametrize("kind", ["fedavg", "cser", "scaffold", "scafcom"])
def test_the_servers_model_stands_still_if_nothing_arrives(kind):
    outcome = run(SERVER, method(kind) | {"channel.loss": 1})
    assert torch.equal(outcome.models, outcome.history[0])


def test_a_round_lasts_as_long_as_its_slowest_participant():
    overrides = {
        "server.participation": 1,
        "nodes.period": [1, 1, 4, 2],
        "link": {"latency": 0.5, "bandwidth": 160},
    }
    metrics = dflsim.run(QUADRATIC, overrides=overrides, train=False).metrics
    assert metrics["time"].tolist() == pytest.approx((metrics["round"] * (4 + 0.5 + 40 * 8 / 160)).tolist())


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (method("dflaa"), "is for gossip"),
        (method("ad_psgd"), "is for gossip"),
        (method("choco"), "is for gossip"),
        (method("scaffold") | compressed("topk"), "scafcom is its compressed form"),
        (method("cser") | compressed("topk", "ef"), "its own memory"),
        (method("scafcom") | compressed("sign", "sapef"), "its own memory"),
    ],
)
def test_pairings_without_a_meaning_are_refused_when_loaded(overrides, reason):
    with pytest.raises(dflsim.InputError, match=reason):
        load_scenario(SERVER, overrides)
