"""A run's final models: handed back, stored, started from, and trained on for longer."""

import pickle

import pytest
import safetensors.torch
import torch
from naive import comparison
from small_runs import HARSH, SMALL, assert_same, run
from torch import nn

import dflsim

BASE = SMALL | {"model": {"hidden": [8], "norm": "batch"}, "eval": {"every": 1}}
GOSSIP = BASE | {"duration": 2, "topology": {"kind": "inline", "links": [["a", "b"], ["b", "c"], ["c", "a"]]}}
SERVER = BASE | {"server": {"clients": 3, "participation": 0.7, "rounds": 2}}
KEPT = {"record.models": True}


def assert_equal(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    snapshots = []
    result = run(GOSSIP, tmp_path_factory.mktemp("first"), overrides=KEPT, callbacks=[snapshots.append])
    return result, [snapshots[-1].model(node) for node in range(3)]


def test_a_result_gives_each_nodes_model(first):
    result, expected = first
    for source in (result, dflsim.load(result.folder), pickle.loads(pickle.dumps(result))):
        assert_equal(source.model("b"), expected[1])
    assert not result.model("c").training
    with pytest.raises(dflsim.InputError, match="there is no node '1'; choose from a, b, c"):
        result.model(1)


def test_nodes_start_from_their_own_saved_models(first):
    result, expected = first
    overrides = {"model.init": result.folder, "duration": 0.5, "seed": 1}
    again = run(GOSSIP, overrides=overrides | {"topology.links": [["c", "b"], ["b", "a"]]})
    for name, model in zip("abc", expected, strict=True):
        assert_equal(again.model(name), model)


def test_one_state_dict_serves_every_node(first, tmp_path):
    model = first[1][2]
    torch.save(model.state_dict(), tmp_path / "model.pt")
    start = comparison.run(SERVER, {"model.init": tmp_path / "model.pt"}).history[0]
    assert (start[:, :128] == model[1].weight.flatten()).all()


@pytest.mark.parametrize(
    ("scenario", "overrides", "message"),
    [
        (GOSSIP, {"model.hidden": [9]}, r"has shape \[8, 16\], and the model's has \[9, 16\]"),
        (GOSSIP, {"model.norm": "layer"}, "which the model does not have"),
        (GOSSIP, {"topology": {"kind": "ring", "nodes": 3}}, "has no model of node 0"),
        (GOSSIP, {"model.init": "sharde"}, "did you mean 'shared'"),
        (GOSSIP, {"model.init": __file__}, "is not a whole safetensors file"),
    ],
)
def test_models_that_do_not_fit_are_refused(first, scenario, overrides, message):
    with pytest.raises(dflsim.InputError, match=message):
        run(scenario, overrides={"model.init": first[0].folder / "models.safetensors"} | overrides)


def adapted(frozen=True):
    backbone = nn.Linear(16, 500).requires_grad_(not frozen)
    return nn.Sequential(nn.Flatten(), backbone, nn.AdaptiveAvgPool1d(4), nn.Linear(4, 10))


def test_a_frozen_backbone_is_stored_once(tmp_path):
    result = run(GOSSIP | {"model": adapted}, tmp_path, overrides=KEPT)
    stored = safetensors.torch.load_file(tmp_path / "models.safetensors")
    assert sum(each.numel() for each in stored.values()) == 17 * 500 + 3 * 50
    assert_equal(dflsim.load(tmp_path).model("c", into=adapted()), result.model("c"))
    # Another seed would draw another backbone.
    again = run(GOSSIP | {"model": {"kind": adapted, "init": tmp_path}, "seed": 1, "duration": 0.5})
    assert_equal(again.model("c"), result.model("c"))


def test_nodes_cannot_start_from_different_frozen_parameters(tmp_path):
    run(GOSSIP | {"model": {"kind": adapted, "frozen": False}}, tmp_path, overrides=KEPT)
    with pytest.raises(dflsim.InputError, match=r"its nodes differ in 1\.weight"):
        run(GOSSIP | {"model": {"kind": adapted, "init": tmp_path}})


STATE = {"record.state": True, "train.optimizer": "adam", "train.lr": 0.01, "compression": "topk"}


@pytest.mark.parametrize(("scenario", "end"), [(GOSSIP | HARSH, "duration"), (SERVER, "server.rounds")])
def test_going_on_for_longer_equals_having_asked_for_longer(scenario, end, tmp_path):
    times = []

    def note(snapshot):
        times.append(snapshot.time)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dflsim.runner.loop.own_figures", lambda _, snapshot: note(snapshot) or {})
        run(scenario, tmp_path / "twice", overrides=STATE)
        longer = run(scenario, tmp_path / "twice", overrides=STATE | {end: 4})
    assert times == longer.metrics["time"].tolist()
    assert_same(longer, run(scenario, tmp_path / "once", overrides=STATE | {end: 4}))
    assert_same(longer, run(scenario, tmp_path / "twice", overrides=STATE | {end: 4}))


class Fading(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        return [1 - node.progress / 2 for _ in inbox]


def test_a_run_that_would_have_begun_otherwise_is_not_continued(tmp_path):
    scenario = GOSSIP | {"aggregator": Fading, "record": {"state": True}}
    result = run(scenario, tmp_path)
    with pytest.raises(dflsim.InputError, match="a plug-in heeds the run's length"):
        run(scenario | {"duration": 4}, tmp_path)
    assert_same(run(scenario, tmp_path), result)
    with pytest.raises(dflsim.InputError, match="a cosine schedule is stretched"):
        run(scenario, tmp_path, overrides={"train.schedule": "cosine"})
