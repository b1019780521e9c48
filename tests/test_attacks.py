"""Byzantine nodes, and the rules that withstand them."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from naive.comparison import GOSSIP, SERVER, cases, compressed, method, run

import dflsim
from dflsim.methods.gossip.robust import ClippedGossip, Median, TrimmedMean

SIGN_FLIPPERS = {
    "duration": 12,
    "topology": {"kind": "complete", "nodes": 10},
    "channel": {"loss": 0.1},
    "train": {"lr": 0.2},
    "attack": {"kind": "sign_flip", "share": 0.2},
    "eval": {"every": 12},
}


@pytest.mark.parametrize("kind", ["median", "trimmed_mean", "clipped_gossip"])
def test_robust_rules_keep_learning_with_their_defaults(kind):
    assert run(SIGN_FLIPPERS, method(kind)).result.summary["accuracy"] > 0.75


def test_plain_averaging_learns_only_without_attackers():
    attacked, left_alone = (
        run(SIGN_FLIPPERS, method("soft_dsgd") | {"attack.share": share}).result for share in (0.2, 0)
    )
    assert attacked.summary["accuracy"] < 0.3
    assert left_alone.summary["accuracy"] > 0.75
    honest = attacked.nodes[attacked.nodes["honest"]]
    assert len(honest) == 8
    assert attacked.summary["loss"] == pytest.approx(honest["loss"].mean())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(width=32), max_size=4), st.sampled_from([1, 2, 5, 8, 60]), st.integers(0, 2**16))
def test_a_trimmed_mean_of_b_stays_in_the_honest_range_against_b_attackers(lies, neighbours, seed):
    generator = torch.Generator().manual_seed(seed)
    honest = torch.randn(1 + neighbours, 30, generator=generator)
    values = torch.cat([torch.tensor(lies)[:, None].expand(-1, 30), honest[1:]])
    arrived = torch.rand(values.shape, generator=generator) < 0.7
    result = TrimmedMean(trim=len(lies)).combine(honest[0], values.where(arrived, honest[0]), arrived, {})
    assert ((honest.amin(0) - 1e-6 <= result) & (result <= honest.amax(0) + 1e-6)).all()


@pytest.mark.parametrize("rule", [Median(), TrimmedMean(), ClippedGossip()], ids=lambda rule: rule.kind)
@pytest.mark.parametrize("lie", [math.nan, math.inf, -1e38])
def test_no_value_that_one_attacker_sends_gets_through(rule, lie):
    values = torch.tensor([1, lie, 2, 3])[:, None].repeat(1, 5)
    result = rule.combine(torch.zeros(5), values, torch.ones(4, 5, dtype=bool), {})
    assert ((result > 0) & (result < 3)).all()


def assert_reaches_honest_nodes(base, overrides, attacks):
    left_alone = run(base, overrides).models
    for attack in attacks:
        attacked = run(base, overrides | {"attack": {"kind": attack, "share": 0.4}})
        assert attacked.result.summary["status"] == "complete", attack
        honest = attacked.result.nodes["honest"].tolist()
        assert (attacked.models - left_alone)[honest].abs().max() > 1e-3, attack


@cases(
    weights=method("dflaa"),
    values=method("clipped_gossip"),
    sparse=compressed("topk"),
    sparse_values=compressed("randk", ratio=0.5) | method("median"),
    swift=method("swift"),
    push_sum=method("push_sum") | {"channel.loss": 0},
    choco=compressed("sign") | method("choco"),
)
def test_every_attack_works_in_gossip(overrides):
    assert_reaches_honest_nodes(
        GOSSIP | {"duration": 3}, overrides, ["sign_flip", "gaussian", "label_flip", "alie"]
    )


@cases(
    dense={},
    sparse=compressed("topk"),
    cser=compressed("topk") | method("cser", reset_every=2),
    scaffold=method("scaffold"),
    scafcom=compressed("qsgd") | method("scafcom"),
)
def test_attacks_work_on_a_server(overrides):
    assert_reaches_honest_nodes(
        SERVER, overrides | {"server.rounds": 3}, ["sign_flip", "gaussian", "label_flip"]
    )


def test_alie_is_refused_with_a_server():
    """The only honest model would be the server's, so the attackers would merely send no update."""
    with pytest.raises(dflsim.InputError, match="alie"):
        run(SERVER, {"attack": "alie"})


def test_attackers_can_be_named():
    nodes = run(GOSSIP, {"attack": {"nodes": [1, "3"]}}).result.nodes
    assert nodes["honest"].tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(("nodes", "message"), [([7], "no node is called '7'"), (range(5), "no honest node")])
def test_named_attackers_must_exist_and_leave_someone_honest(nodes, message):
    with pytest.raises(dflsim.InputError, match=message):
        run(GOSSIP, {"attack": {"nodes": list(nodes)}})
