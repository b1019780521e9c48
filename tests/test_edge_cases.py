"""Scenarios at the edges, and random combinations of everything."""

import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from small_runs import HARSH, PAIR, SMALL, final_models, run, simulate, vectors

import dflsim
from dflsim.scenario.loading import load_scenario

BRIEF = SMALL | {"topology": {"nodes": 4}, "duration": 4, "eval": {"every": 4}}
ROUNDS = SMALL | {"server": {"clients": 4, "participation": 0.5, "rounds": 3}, "eval": {"every": 3}}


@pytest.mark.parametrize(
    "keys",
    [
        {"topology": PAIR},
        {"topology": {"nodes": 1}},
        {"aggregator": {"tau": 1e-300}, "nodes": {"period": {"uniform": [0.5, 2]}}},
        {"aggregator": {"tau": 1e-300, "relative": False}, "nodes": {"period": {"uniform": [0.5, 2]}}},
        {"channel": {"loss": 0.5, "chunk_bytes": 10**9}},
        {"duration": 1e-9, "eval": {}},
        {
            "data": {"partition": {"kind": "dirichlet", "alpha": 0.01}},
            "topology": {"nodes": 200},
            "duration": 2,
        },
    ],
    ids=str,
)
def test_dflaa_finishes_with_finite_models(keys):
    result, models = final_models(BRIEF | keys)
    assert result.summary["status"] == "complete"
    assert np.isfinite(models).all()
    assert 0 <= result.summary["accuracy"] <= 1


def test_shards_of_0_1_63_and_65_rows_under_batch_norm(tmp_path):
    np.save(path := tmp_path / "owners.npy", np.repeat([1, 2, 3], [1, 63, 65]))
    data = {
        "dataset": SMALL["data"]["dataset"] | {"train_rows": 129},
        "partition": {"kind": "file", "path": path},
    }
    result, models = final_models(
        BRIEF | {"data": data, "model": {"norm": "batch"}, "train": {"batch_size": 64}}
    )
    assert result.nodes["samples"].tolist() == [0, 1, 63, 65]
    assert result.summary["status"] == "complete"
    assert np.isfinite(models).all()


def test_a_node_with_no_data_relays_and_does_not_train(tmp_path):
    np.save(path := tmp_path / "owners.npy", np.zeros(200, int))
    scenario = BRIEF | {"data": SMALL["data"] | {"partition": {"kind": "file", "path": path}}}
    scenario["topology"] = {"kind": "inline", "links": [[0, 1], [1, 2]], "names": [0, 1, 2, 3]}
    result, models = final_models(scenario)
    _, initial = final_models(scenario | {"duration": 0.5})
    assert (models != initial).any(1).tolist() == [True, True, True, False]
    assert result.nodes["influence"].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"aggregator": "swift"},
        {"aggregator": "median"},
        {"aggregator": "push_sum"},
        {"aggregator": "robust_push_sum"},
        {"compression": "topk"},
        {"aggregator": "choco", "compression": "sign"},
    ],
    ids=str,
)
def test_total_loss_in_gossip_and_a_single_node(keys):
    result = run(BRIEF | keys | {"channel": {"loss": 1}})
    assert (result.summary["status"], result.summary["bytes_delivered"]) == ("complete", 0)
    assert result.summary["chunk_aoi"] == 2
    assert result.summary["peak_aoi"] is None
    alone = run(BRIEF | keys | {"topology": {"nodes": 1}})
    assert alone.summary["loss"] < alone.metrics["loss"][0]
    assert (alone.summary["bytes_sent"], alone.summary["chunk_aoi"], len(alone.links)) == (0, None, 0)


def test_total_loss_under_dflaa_is_local_training():
    lost, local = run(BRIEF | {"channel": {"loss": 1}}), run(BRIEF | {"aggregator": "local"})
    assert lost.summary["weights_hash"] == local.summary["weights_hash"]


@pytest.mark.parametrize(
    ("aggregator", "compression"),
    [("fedavg", "none"), ("fedavg", "topk"), ("scaffold", "none"), ("scafcom", "sign")],
)
def test_a_server_that_hears_nothing_keeps_its_model(aggregator, compression):
    result = run(ROUNDS | {"aggregator": aggregator, "compression": compression, "channel": {"loss": 1}})
    assert result.summary["status"] == "complete"
    assert result.summary["loss"] == result.metrics["loss"][0]


def test_a_duration_shorter_than_the_period():
    with pytest.warns(dflsim.ScenarioWarning, match="4 of 4 nodes have a period longer"):
        summary = dflsim.run(BRIEF | {"duration": 0.5}).summary
    assert (summary["activations"], summary["chunk_aoi"], summary["bias"]) == (0, 0.25, None)
    assert summary["auc"] == pytest.approx(summary["accuracy"])


def test_warnings():
    with pytest.warns(dflsim.ScenarioWarning, match="not strongly connected"):
        dflsim.run({"topology": PAIR, "duration": 1}, train=False)
    with pytest.warns(dflsim.ScenarioWarning, match="less than c_min"):
        dflsim.run({"channel": {"loss": 0.95}, "duration": 1}, train=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dflsim.run(BRIEF | {"channel": {"loss": 0.9}})
        dflsim.run(BRIEF | {"channel": {"loss": 0.95}, "link": {"tries": 5}}, train=False)


@pytest.mark.parametrize("lr", [2.5, 1e30])
def test_a_run_that_blows_up_ends_with_its_results_so_far(tmp_path, lr):
    scenario = vectors(8) | {"topology": {"nodes": 3}, "train": {"lr": lr}, "eval": {"every": 2}}
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        run(scenario, tmp_path)
    result = dflsim.load(tmp_path)
    assert result.summary["status"] == "diverged"
    assert 0 < result.summary["time"] == result.metrics["time"].iloc[-1] < 100
    assert np.isfinite(result.metrics["loss"][:-1]).all()
    assert run(scenario, tmp_path).summary == result.summary


def combinations():
    """Every built-in method with every compressor that it takes, in gossip and with a server."""
    for setting in (BRIEF, ROUNDS):
        for aggregator in list(dflsim.Aggregator.kinds):
            for compression in ("none", "topk", "randk", "sign", "qsgd"):
                scenario = setting | {"aggregator": aggregator, "compression": compression}
                try:
                    load_scenario(scenario)
                except dflsim.InputError:
                    continue
                yield pytest.param(
                    scenario, id=f"{aggregator}-{compression}{'-server' * (setting is ROUNDS)}"
                )


def assert_sound(scenario):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        trained, untrained = run(scenario), simulate(scenario)
    summary, links = trained.summary, trained.links
    if summary["status"] == "diverged":
        assert trained.scenario["aggregator"]["kind"] == "push_sum"
        return
    assert summary["events_hash"] == untrained.summary["events_hash"]
    assert summary["activations"] == trained.nodes["activations"].sum()
    assert summary["bytes_delivered"] <= summary["bytes_sent"] == links["bytes_sent"].sum()
    assert (links["chunk_aoi"] >= links["mean_aoi"] - 1e-5).all()
    assert (links["chunk_aoi"] <= summary["time"] / 2 + 1e-5).all()
    for share in (links["delivered"], links["q_hat"], links.groupby("target")["weight"].sum()):
        assert share.dropna().between(0, 1 + 1e-6).all()
    assert trained.nodes["influence"].isna().all() or trained.nodes["influence"].sum() == pytest.approx(1)


@pytest.mark.parametrize("scenario", list(combinations()))
def test_every_method_and_compressor_on_a_harsh_network(scenario):
    assert_sound(scenario | HARSH | {"attack": "gaussian"})


def one_of(*choices):
    return st.sampled_from(choices)


SURROUNDINGS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "ties": one_of("in_order", "together"),
        "channel": st.fixed_dictionaries(
            {
                "kind": one_of("bernoulli", "gilbert_elliott", "rayleigh"),
                "loss": one_of(0.3, 0, 1, {"uniform": [0, 0.9]}),
                "chunk_bytes": one_of(1400, 16, 101),
            }
        ),
        "link": st.fixed_dictionaries(
            {
                "latency": one_of(0, 0.5, {"exponential": 1}),
                "jitter": one_of(0, 3),
                "bandwidth": one_of(None, 1e3, 1e5),
                "queue": one_of("auto", 0, 2),
                "tries": one_of(1, 3),
                "flap": one_of(None, {"up": 1, "down": 1}),
            }
        ),
        "nodes": st.fixed_dictionaries(
            {
                "period": one_of(1, {"uniform": [0.3, 5]}),
                "period_variation": one_of(0, 1),
                "clock_offset": one_of(0, {"uniform": [-1000, 1000]}),
                "clock_drift": one_of(0, {"uniform": [-0.5, 0.5]}),
                "churn": one_of("none", {"up": 2, "down": 1}),
            }
        ),
        "attack": one_of("none", "sign_flip", "gaussian", "label_flip", "alie"),
        "model": one_of(SMALL["model"], {"hidden": [4], "norm": "batch", "dropout": 0.1}),
    }
)


@settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.sampled_from([each.values[0] for each in combinations()]), SURROUNDINGS)
def test_random_scenarios(scenario, surroundings):
    assume("server" not in scenario or surroundings["attack"] != "alie")
    assert_sound(scenario | surroundings)
