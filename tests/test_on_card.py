"""What only a real GPU can show. `make gpu-check` runs these."""

import pytest
import torch
from naive.comparison import DEVICE, GOSSIP, cases, compressed, run
from test_resume import interrupt

import dflsim
from dflsim.compute import capture
from dflsim.compute.local_training import MODEL, LocalTraining
from dflsim.scenario.estimate import estimate
from dflsim.scenario.loading import load_scenario

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")

IMAGES = {"data.dataset.image": [3, 32, 32], "data.dataset.train_rows": 640, "train.lr": 0.001}


@pytest.fixture
def captured(monkeypatch):
    """Whether each capture worked."""
    outcomes, checked = [], capture.Captures._checked

    def noting(*arguments):
        outcomes.append((call := checked(*arguments)) is not None)
        return call

    monkeypatch.setattr(capture.Captures, "_checked", noting)
    return outcomes


@cases(
    adam={"train.optimizer": "adam", "train.lr": 0.01, "model.dropout": 0.2, "model.norm": "batch"},
    topk=compressed("topk"),
    resnet9=IMAGES | {"model": "resnet9", "data.augment": ["crop", "flip"]},
)
def test_training_is_captured(captured, overrides):
    run(GOSSIP, overrides)
    assert set(captured) == {True}


def test_a_failed_capture_leaves_the_card_usable(monkeypatch, captured):
    expected, train = run(GOSSIP, {"compute.cuda_graphs": False}).history, LocalTraining.__call__

    def waiting_for_the_card(training, batching, given, *trainings):
        given[MODEL].sum().item()
        return train(training, batching, given, *trainings)

    with monkeypatch.context() as patched:
        patched.setattr(LocalTraining, "__call__", waiting_for_the_card)
        torch.testing.assert_close(run(GOSSIP).history, expected)
    assert set(captured) == {False}
    assert torch.rand(9, device="cuda").std() > 0
    torch.cuda.empty_cache()
    torch.testing.assert_close(run(GOSSIP).history, expected)
    assert captured[-1]


@cases(adam={"train.optimizer": "adam", "train.lr": 0.01, "link.latency": 0.4}, topk=compressed("topk"))
def test_resuming_gives_the_same_models(tmp_path, overrides):
    scenario = load_scenario(GOSSIP, overrides | {"duration": 12, "record.models": True})
    interrupt(scenario, tmp_path / "resumed", 2, "cuda")
    assert dflsim.load(tmp_path / "resumed").summary["status"] == "interrupted"
    resumed, whole = (dflsim.run(scenario, tmp_path / name, device="cuda") for name in ("resumed", "whole"))
    torch.testing.assert_close(resumed.model("0").state_dict(), whole.model("0").state_dict())


def test_tf32_rounds_more_than_the_default():
    wide = IMAGES | {"model.hidden": [256], "train.batch_size": 64, "duration": 2}
    exact, rounded = (run(GOSSIP, wide | {"compute.precision": each}).models for each in ("float32", "tf32"))
    assert 0 < (exact - rounded).abs().max() < 1e-3


@cases(
    mlp=IMAGES | {"topology.nodes": 100, "model.hidden": [256], "train.optimizer": "adam"},
    topk=IMAGES | {"topology.nodes": 100, "model.hidden": [256]} | compressed("topk"),
    resnet9=IMAGES | {"topology.nodes": 10, "model": "resnet9", "train.batch_size": 64},
)
def test_the_estimate_covers_the_memory_that_is_taken(overrides):
    scenario = load_scenario(GOSSIP, overrides | {"channel.chunk_bytes": 1400})
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    dflsim.run(scenario, device="cuda")
    card = torch.cuda.get_device_properties(0).total_memory
    assert torch.cuda.max_memory_reserved() - before <= estimate(scenario, True).on_card(card).tensor_bytes
