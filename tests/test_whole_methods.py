"""The methods that are written on the public protocol, against naive ones and closed forms."""

import numpy as np
import pytest
import torch
from naive.comparison import GOSSIP, SERVER, cases, compare, compressed, method
from small_runs import final_models, simulate, vectors

from dflsim import Aggregator, InputError
from dflsim.core.streams import stream
from dflsim.scenario.loading import load_scenario

BATCH_NORM = {"model.norm": "batch"}
COMPLETE = {"topology": {"kind": "complete", "nodes": 5}}
EVERYONE = {"server.participation": 1, "server.rounds": 4}
NOISY = {"attack": {"kind": "gaussian", "sigma": 0.1}}
EMPTY_SHARDS = {"data.partition": {"kind": "dirichlet", "alpha": 0.02}}


@cases(
    tracking=method("gradient_tracking", max_age=0.9) | BATCH_NORM | {"link.jitter": 2.5},
    tracking_relays=method("gradient_tracking") | EMPTY_SHARDS | NOISY,
    diloco=method("diloco", lr=0.5, momentum=0.6) | BATCH_NORM | {"ties": "together", "nodes.period": 1},
    krum=method("krum") | COMPLETE | BATCH_NORM | NOISY,
    multi_krum=method("krum", attackers=0, keep=2) | COMPLETE,
)
def test_gossip_against_naive(overrides):
    compare(GOSSIP, overrides)


@cases(
    momentum=method("fedavgm") | EMPTY_SHARDS | {"server.lr": 0.7},
    nesterov_topk=method("fedavgm", nesterov=True, weighting="equal") | compressed("topk") | BATCH_NORM,
    adam_powersgd=method("fedadam", tau=0.02) | compressed("powersgd", "ef", rank=1),
    powersgd_sapef=compressed("powersgd") | BATCH_NORM,
    median=method("median") | NOISY,
    trimmed_mean=method("trimmed_mean", trim=1) | EVERYONE | compressed("qsgd", levels=4),
    clipped=method("clipped_gossip") | EVERYONE | NOISY,
    krum=method("krum", keep=2) | EVERYONE | NOISY,
)
def test_servers_against_naive(overrides):
    compare(SERVER, overrides)


QUADRATIC = vectors(6) | {"topology": {"kind": "exponential", "nodes": 5}, "duration": 140}
QUADRATIC |= {"train": {"lr": 0.2, "steps": 1}, "channel": {"loss": 0}, "nodes": {"period": 1}}
QUADRATIC |= {"eval": {"every": 1000}}
ROUGH = {
    "topology": {"kind": "inline", "links": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [0, 2], [3, 1]]},
    "channel": {"loss": 0.3, "chunk_bytes": 16},
    "link": {"jitter": 1.5},
    "nodes": {"period": {"uniform": [0.5, 1.5]}},
    "duration": 220,
}


@pytest.mark.parametrize(
    "network", [{}, ROUGH, {"send": "round_robin", "duration": 340}], ids=["perfect", "rough", "in_turn"]
)
def test_gradient_tracking_is_exact_at_a_constant_rate_on_twice_the_bytes(network):
    optimum = np.mean([stream(0, "quadratic", node).standard_normal(6, np.float32) for node in range(5)], 0)
    tracking, exact = final_models(QUADRATIC | network | {"aggregator": "gradient_tracking"})
    plain, biased = final_models(QUADRATIC | network | {"aggregator": "soft_dsgd"})
    assert np.abs(exact - optimum).max() < 1e-5
    assert np.abs(biased - optimum).max() > 0.05
    assert tracking.summary["bytes_sent"] == 2 * plain.summary["bytes_sent"]


def test_diloco_among_all_at_once_is_the_server_with_nesterov_momentum():
    common = vectors(6) | {"train": {"lr": 0.3, "steps": 3}, "channel": {"loss": 0}, "nodes": {"period": 1}}
    _, gossiped = final_models(
        common | COMPLETE | {"aggregator": "diloco", "ties": "together", "duration": 6}
    )
    server = {"clients": 5, "participation": 1, "rounds": 6, "lr": 0.7}
    _, served = final_models(common | method("fedavgm", nesterov=True) | {"server": server})
    np.testing.assert_allclose(gossiped, served, atol=1e-6)


@pytest.mark.parametrize("kind", ["krum", "median", "trimmed_mean", "clipped_gossip"])
def test_a_robust_server_is_not_moved_by_an_upload_that_is_not_finite(kind):
    votes = torch.tensor([[torch.nan, torch.inf], [1, 2], [1, 2], [1, 2], [1, 2]])[None, :, None]
    descent = Aggregator.kinds[kind]().combine_uploads(votes, torch.ones_like(votes))
    share = 0.8 if kind == "clipped_gossip" else 1
    assert descent.flatten().tolist() == pytest.approx([share, 2 * share])


def test_powersgd_pays_for_two_thin_factors_and_the_biases():
    rounds = {"server": {"clients": 1, "rounds": 1}, "model": {"hidden": [50]}}
    result = simulate(rounds | compressed("powersgd", rank=3) | {"data": {"dataset": "digits"}})
    assert result.summary["bytes_sent"] == 4 * (3 * (50 + 64) + 50 + 3 * (10 + 50) + 10)


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        (method("gradient_tracking") | compressed("topk"), "whole vectors"),
        (
            method("gradient_tracking") | {"topology": {"kind": "mobile", "range": 50}},
            "fixed set of neighbours",
        ),
        (method("krum") | compressed("topk"), "too few coordinates in common"),
        (method("median") | compressed("topk") | {"server": {}}, "the only vote"),
        (method("cser") | compressed("powersgd") | {"server": {}}, "no place for a compressor's own state"),
        (compressed("powersgd"), "cannot take compression powersgd"),
        (method("fedadam"), "needs a `server`"),
        (method("diloco") | {"server": {}}, "is for gossip.*fedavgm"),
    ],
)
def test_pairings_without_a_meaning_are_refused(scenario, reason):
    with pytest.raises(InputError, match=reason):
        load_scenario(scenario)
