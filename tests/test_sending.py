"""Sending policies: their closed forms, and what every gossip method makes of them."""

from functools import cache

import numpy as np
import pytest
from small_runs import HARSH, SMALL, chunks, final_models, run, simulate, trace_of, vectors

import dflsim
from dflsim.scenario.loading import load_scenario

COMPLETE = vectors(8) | {"topology": {"kind": "complete", "nodes": 5}, "eval": {"every": 1000}}
FAN = vectors(8) | {"topology": {"kind": "inline", "links": [["a", "b"], ["a", "c"], ["a", "d"]]}}
ROUND_BY_ROUND = {"ties": "together", "aggregator": {"kind": "soft_dsgd", "max_age": 0}}
"""Each node averages its model with those of this instant."""


class Moody(dflsim.SendPolicy):
    def choose(self, links, sender):
        return [link for link in links if sender.rng.random() < 0.3]


POLICIES = {
    "every": {"kind": "every", "steps": 2},
    "random_peers": "random_peers",
    "round_robin": {"kind": "round_robin", "count": 2},
    "max_age": "max_age",
    "own": Moody,
}
GOSSIP_METHODS = [
    kind
    for kind, method in dflsim.Aggregator.kinds.items()
    if method.__module__.startswith("dflsim.") and method.agents is not dflsim.Aggregator.agents
]


def test_every_k_steps_has_k_times_the_age_and_a_kth_of_the_bytes():
    always, seldom = (
        simulate(COMPLETE | {"duration": 40, "send": send}).summary for send in ("all", "every")
    )
    assert (always["mean_aoi"], seldom["mean_aoi"]) == pytest.approx((0.5, 2))
    assert seldom["bytes_sent"] * 4 == always["bytes_sent"] == 40 * 20 * 32


@pytest.mark.parametrize("count", [1, 3, 9])
def test_random_peers_have_the_age_of_a_lossy_link(count):
    result = simulate(COMPLETE | {"duration": 800, "send": {"kind": "random_peers", "count": count}})
    q = min(count / 4, 1)
    assert result.summary["mean_aoi"] == pytest.approx((2 - q) / (2 * q), 0.04)
    assert result.summary["bytes_sent"] == 800 * 20 * q * 32
    assert result.links["messages"].tolist() == pytest.approx([800 * q] * 20, 0.15)


@pytest.mark.parametrize("kind", ["round_robin", "max_age"])
def test_links_in_turn_have_half_a_cycle_of_age(kind):
    links = simulate(COMPLETE | {"duration": 400, "send": {"kind": kind, "count": 2}}).links
    assert set(links["messages"]) == {200}
    assert links["mean_aoi"].tolist() == pytest.approx([1] * 20, 0.01)


def test_the_one_peer_exponential_graph_averages_exactly_in_log_n_steps():
    start = vectors(8) | ROUND_BY_ROUND | {"model": {"kind": "linear", "init": "independent"}} | SMALL
    start |= {"model": {"kind": "linear", "init": "independent"}, "train": {"lr": 0}}
    scenario = start | {"topology": {"kind": "exponential", "nodes": 8}, "send": "round_robin"}
    (_, initial), (_, early), (result, final) = (
        final_models(scenario | {"duration": duration}) for duration in (0.5, 2, 3)
    )
    assert np.abs(early - initial.mean(0)).max() > 0.01
    assert final == pytest.approx(np.tile(initial.mean(0), (8, 1)), abs=1e-6)
    assert result.summary["bytes_sent"] == 3 * 8 * 4 * initial.shape[1]


def test_epidemic_learning_averages_evenly_over_this_rounds_senders(tmp_path):
    scenario = COMPLETE | ROUND_BY_ROUND | {"duration": 20, "send": {"kind": "random_peers", "count": 2}}
    trace = trace_of(scenario, tmp_path)
    assert set(trace.groupby(["time", "sender"]).size()) == {2}
    assert (trace["sender_step"] == trace["time"]).all()
    heard = trace.groupby(["time", "receiver"])["sender"].transform("size")
    assert trace["weight"].tolist() == pytest.approx((1 / (1 + heard)).tolist())


def test_acknowledgements_steer_max_age_to_the_poor_link():
    links = [{"source": "a", "target": "b", "loss": 0.8}, ["a", "c"], ["a", "d"]]
    scenario = chunks(4) | {
        "topology": {"kind": "inline", "links": links},
        "duration": 300,
        "send": "max_age",
    }
    blind, told = (simulate(scenario | {"link": {"tries": tries}}).links for tries in (1, 2))
    assert blind["messages"].tolist() == [100] * 3
    assert told["messages"][0] > 1.5 * told["messages"][1]


@pytest.mark.parametrize(("latency", "known_from"), [(0, 2), (1, 3), (1.25, 4)])
def test_a_policy_learns_of_a_delivery_only_after_the_round_trip(latency, known_from):
    ages = []

    class Once(dflsim.SendPolicy):
        def choose(self, links, sender):
            ages.append((links[0].age, links[0].idle))
            return links if sender.step == 1 else []

    settings = {"link": {"tries": 2, "latency": latency}, "nodes": {"clock_offset": 50}}
    simulate(FAN | settings | {"duration": 5, "send": Once})
    assert ages == [(step - (step >= known_from), max(1, step - 1)) for step in range(1, 6)]


def test_the_acknowledged_age_is_the_true_age_of_the_chunks():
    ages = []

    class Watch(dflsim.SendPolicy):
        def choose(self, links, sender):
            ages.append(links[0].age)
            return links

    scenario = FAN | chunks(30, loss=0.8) | {"link": {"tries": 2}, "duration": 12, "eval": {"every": 1}}
    history = simulate(scenario | {"send": Watch}).link_history
    assert ages == pytest.approx((history[history["target"] == "b"]["chunk_age"][:-1] + 1).tolist())


def test_methods_meet_the_same_choices_and_q_hat_ignores_unsent_messages():
    scenario = COMPLETE | {"duration": 30, "send": Moody}
    results = [simulate(scenario | {"aggregator": name}) for name in ("dflaa", "ad_psgd", "push_sum")]
    assert len({result.summary["events_hash"] for result in results}) == 1
    assert all(result.links["q_hat"].tolist() == pytest.approx([1] * 20) for result in results)


@pytest.mark.parametrize("send", POLICIES)
@pytest.mark.parametrize("method", ["push_sum", "push_sum_scaled", "robust_push_sum"])
def test_push_sum_conserves_its_weight(method, send):
    slow = {
        "link": {"latency": 0.7, "jitter": 1, "bandwidth": 500},
        "nodes": {"period": {"uniform": [0.5, 2]}},
    }
    lossy = {"channel": {"loss": 0.4}} if method == "robust_push_sum" else {}
    scenario = vectors(8) | slow | lossy | {"topology": {"nodes": 7}, "duration": 30}
    metrics = simulate(scenario | {"aggregator": method, "send": POLICIES[send]}).metrics
    assert metrics["push_sum_weight"].tolist() == pytest.approx([7] * 11, 1e-9)


@cache
def unmixed(send):
    return run(COMPLETE | {"duration": 16, "send": POLICIES[send], "aggregator": "local"})


@pytest.mark.parametrize("send", ["every", "own"])
@pytest.mark.parametrize("method", GOSSIP_METHODS)
def test_every_method_mixes_under_a_policy_or_says_why_not(method, send):
    """A method sees only who gets a message. One policy has silent steps, and the other any subset."""
    scenario = COMPLETE | {"duration": 16, "send": POLICIES[send]}
    try:
        load_scenario(scenario | {"aggregator": method})
    except dflsim.InputError as error:
        assert f"aggregator {method} cannot take send" in str(error)  # noqa: PT017
        return
    result, alone = run(scenario | {"aggregator": method}), unmixed(send)
    assert result.summary["status"] == "complete"
    assert result.links["messages"].tolist() == alone.links["messages"].tolist()
    if method != "local":
        assert result.summary["consensus_distance"] < 0.9 * alone.summary["consensus_distance"]


def test_choco_with_silent_steps_is_choco_with_longer_local_training():
    scenario = COMPLETE | {"aggregator": "choco", "compression": {"kind": "topk", "ratio": 0.25}}
    scenario |= {"duration": 12, "ties": "together"}
    _, silent = final_models(scenario | {"send": {"kind": "every", "steps": 3}, "train": {"steps": 1}})
    _, longer = final_models(scenario | {"nodes": {"period": 3}, "train": {"steps": 3}})
    assert silent == pytest.approx(longer, abs=1e-5)


def test_what_silent_sparse_steps_learnt_is_still_sent():
    """Node a trains in silence, and has stopped by the time that it sends."""

    class Late(dflsim.SendPolicy):
        def choose(self, links, sender):
            return links if sender.step > 150 else []

    scenario = FAN | {"compression": {"kind": "topk", "ratio": 0.25}, "aggregator": "soft_dsgd", "send": Late}
    scenario |= {"duration": 154, "nodes": {"period": [1, 154, 154, 154]}, "train": {"lr": 0.2}}
    result, models = final_models(scenario)
    assert result.links["messages"].tolist() == [4] * 3
    # Four messages of two coordinates each reach all eight only if none was marked as sent in silence.
    assert result.links["weight"].min() >= 0.5 - 1e-6
    assert result.summary["residual_norm"] < 10 * np.abs(models).max()


@pytest.mark.parametrize("send", ["every", "own"])
def test_sparse_gossip_mixes_under_a_policy(send):
    scenario = COMPLETE | {"duration": 60, "compression": {"ratio": 0.25}, "send": POLICIES[send]}
    mixed, alone = (run(scenario | {"aggregator": name}).summary for name in ("dflaa", "local"))
    assert mixed["consensus_distance"] < 0.7 * alone["consensus_distance"]


def test_a_policy_that_chooses_everything_changes_nothing():
    scenario = SMALL | HARSH | {"topology": {"nodes": 4}, "duration": 8}
    plain, chosen = (
        run(scenario | {"send": send}).summary for send in ("all", {"kind": "every", "steps": 1})
    )
    assert plain["bytes_sent"] == chosen["bytes_sent"]
    assert plain["accuracy"] == chosen["accuracy"]
    assert plain["chunk_aoi"] == pytest.approx(chosen["chunk_aoi"])


@pytest.mark.parametrize("answer", [lambda links: None, lambda links: [0], lambda links: links[:1] * 2])
def test_a_wrong_choice_is_refused(answer):
    class Wrong(dflsim.SendPolicy):
        def choose(self, links, sender):
            return answer(links)

    with pytest.raises(dflsim.InputError, match=r"send: choose\(\) must return"):
        simulate(COMPLETE | {"send": Wrong})


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ({"aggregator": "choco", "send": "round_robin"}, "misses a difference"),
        ({"server": {}, "send": "every"}, "send is for gossip"),
    ],
)
def test_what_has_no_meaning_is_refused(scenario, reason):
    with pytest.raises(dflsim.InputError, match=reason):
        load_scenario(scenario)
