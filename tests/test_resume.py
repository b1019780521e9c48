"""An interrupted run ends with the results of one that was not."""

import errno
import itertools
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from small_runs import HARSH, ON_THE_AIR, SMALL, assert_same, chunks, run

import dflsim
from dflsim.runner import checkpoint
from dflsim.runner.running import run_scenario
from dflsim.scenario.loading import dump_scenario, load_scenario

pytestmark = pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")

BASE = SMALL | HARSH | {"model": {"hidden": [8], "norm": "batch", "dropout": 0.2}, "eval": {"every": 2}}
BASE["train"] = SMALL["train"] | {"optimizer": "adam", "lr": 0.01}
GOSSIP = BASE | {"topology": {"nodes": 4}, "duration": 8}
SERVER = BASE | {"server": {"clients": 4, "participation": 0.5, "rounds": 8}}


class Smoothed(dflsim.ValueRule):
    def combine(self, own, values, arrived, state):
        state["count"] = state.get("count", torch.tensor(0)) + 1
        state["mean"] = state["same/memory"] = (state.get("mean", own) + values.mean(0)) / 2
        return own + (state["mean"] - own) / state["count"]


class Restless(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        node.memory["total"] = node.memory.get("total", 1) + len(inbox)
        return [node.rng.random() / node.memory["total"] for _ in inbox]


def interrupt(scenario, out, windows, device="cpu", **options):
    """Presses Ctrl-C after so many windows."""
    count = itertools.count(1)

    def progress(_):
        if next(count) == windows:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_scenario(load_scenario(scenario), out, device=device, threads=1, progress=progress, **options)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.fixture
def constant_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoints, "due", True)


@pytest.mark.parametrize(
    "scenario",
    [
        GOSSIP,
        GOSSIP | {"compression": "topk", "eval": {"every": 2, "mismatch": True}, "attack": "alie"},
        GOSSIP | {"compression": "topk"},
        GOSSIP | {"aggregator": "choco", "compression": "qsgd"},
        GOSSIP | {"aggregator": "swift", "train": {"momentum": 0.9}, "compute": {"batched": False}},
        GOSSIP | {"aggregator": "robust_push_sum"},
        GOSSIP | ON_THE_AIR | {"compression": "topk"},
        GOSSIP | {"topology": {"kind": "mobile", "nodes": 4, "mobility": {"side": 50, "speed": 10}}},
        GOSSIP | {"aggregator": Smoothed},
        GOSSIP | {"aggregator": Restless},
        SERVER | {"compression": "topk"},
        SERVER | {"aggregator": "cser", "compression": "randk"},
        SERVER | {"aggregator": "scafcom", "compression": "sign"},
    ],
    ids=lambda scenario: f"{scenario.get('aggregator')}-{scenario.get('compression')}",
)
def test_resuming_after_ctrl_c_gives_every_table_again(tmp_path, scenario):
    scenario = scenario | {"record": {"trace": True, "models": True, "aoi_thresholds": [2]}}
    whole = run(scenario, tmp_path / "whole")
    interrupt(scenario, out := tmp_path / "resumed", 3)
    partial = dflsim.load(out)
    assert partial.summary["status"] == "interrupted"
    assert 0 < partial.summary["activations"] < whole.summary["activations"]
    resumed = run(scenario, out)
    assert_same(resumed, whole)
    pd.testing.assert_frame_equal(resumed.trace, whole.trace)
    assert (out / "models.safetensors").read_bytes() == (whole.folder / "models.safetensors").read_bytes()
    assert not (out / checkpoint.CHECKPOINT).exists()


@pytest.mark.parametrize("keys", [{"ties": "together"}, {"compression": "topk", "link": {"latency": 1.5}}])
def test_resuming_twice_between_evaluations(tmp_path, keys):
    scenario = chunks(9, loss=0.3) | {"topology": {"nodes": 7, "degree": 1}, "train": {"steps": 1}}
    scenario |= {"duration": 80, "eval": {"every": 100}} | keys
    interrupt(scenario, tmp_path, 2)
    first = dflsim.load(tmp_path).summary["activations"]
    interrupt(scenario, tmp_path, 1)
    assert first < dflsim.load(tmp_path).summary["activations"] < 7 * 80
    assert_same(resumed := run(scenario, tmp_path), run(scenario))
    assert resumed.summary["bias"] > 0


def test_a_resumed_run_does_not_repeat_its_evaluations(tmp_path, capsys):
    def report(snapshot):
        print(snapshot.time)
        return {"norm": snapshot.weights(0).norm()}

    interrupt(GOSSIP, tmp_path, 2, callbacks=[report])
    resumed = run(GOSSIP, tmp_path, callbacks=[report])
    assert capsys.readouterr().out.split() == ["0.0", "2.0", "4.0", "6.0", "8.0"]
    assert_same(resumed, run(GOSSIP, callbacks=[report]))


def test_an_interrupted_run_without_training_starts_again(tmp_path):
    interrupt(GOSSIP, tmp_path, 2, train=False)
    assert_same(run(GOSSIP, tmp_path, train=False), run(GOSSIP, train=False))


STALLING = """
import sys, dflsim
from dflsim.runner import checkpoint

save = checkpoint.safetensors.numpy.save_file
def save_or_stall(arrays, path, metadata):
    if next(stalls):
        path.write_bytes(b"half a checkpoint")
        print("stalled", flush=True)
        sys.stdin.read()
    save(arrays, path, metadata)

stalls = iter([False, False, True])
checkpoint.safetensors.numpy.save_file, checkpoint.Checkpoints.due = save_or_stall, True
dflsim.run("s.yaml", "out", device="cpu")
"""


def test_a_process_holds_its_folder_until_it_is_killed(tmp_path):
    (tmp_path / "s.yaml").write_text(dump_scenario(load_scenario(GOSSIP)))
    command, out = [sys.executable, "-W", "ignore", "-c", STALLING], tmp_path / "out"
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"stalled"
            with pytest.raises(dflsim.InputError, match="another process is writing"):
                run(GOSSIP, out)
        finally:
            process.kill()
    with pytest.raises(dflsim.InputError, match="run it again to resume"):
        dflsim.load(out)
    assert checkpoint.Checkpoints(out).progress["place"]["nanoseconds"] == 2 * 10**9
    assert_same(run(GOSSIP, out), run(GOSSIP))
    assert not list(out.glob(".*partial"))


@pytest.mark.usefixtures("constant_checkpoints")
@pytest.mark.parametrize("files", [1, 4, 7, 11])
def test_resuming_after_a_full_disk(tmp_path, monkeypatch, files):
    count = itertools.count()

    def flush(_):
        if next(count) >= files:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", flush)
        with pytest.raises(OSError, match="No space"):
            run(GOSSIP, tmp_path)
    assert not (tmp_path / "summary.json").exists()
    assert not list(tmp_path.glob(".*partial"))
    assert_same(run(GOSSIP, tmp_path), run(GOSSIP))


@pytest.mark.parametrize("damage", ["cut", "zeroed", "another file"])
def test_a_damaged_checkpoint_is_noticed_and_the_run_is_redone(tmp_path, damage):
    interrupt(GOSSIP, tmp_path, 2)
    path = tmp_path / checkpoint.CHECKPOINT
    whole = path.read_bytes()
    middle = len(whole) - 8000
    path.write_bytes(
        whole[:-100] if damage == "cut" else whole[:middle] + bytes(4096) + whole[middle + 4096 :]
    )
    if damage == "another file":
        safetensors.numpy.save_file({"other": np.zeros(1)}, path)
    with pytest.warns(Warning, match=r"checkpoint\.safetensors is damaged"):
        redone = dflsim.run(GOSSIP, tmp_path, device="cpu")
    assert redone.summary["weights_hash"] == run(GOSSIP).summary["weights_hash"]


class Unseeded(dflsim.Channel):
    def arrivals(self, link, chunks):
        return np.random.default_rng().random(chunks) > 0.5


def test_a_run_that_does_not_repeat_is_not_resumed(tmp_path):
    scenario = GOSSIP | {"channel": {"kind": Unseeded, "chunk_bytes": 16}}
    interrupt(scenario, tmp_path, 3)
    with pytest.raises(dflsim.InputError, match="a plug-in does not repeat"):
        run(scenario, tmp_path)


class Counting(dflsim.ValueRule):
    def combine(self, own, values, arrived, state):
        state["count"] = 1
        return own


@pytest.mark.usefixtures("constant_checkpoints")
def test_state_that_is_not_a_tensor_is_named(tmp_path):
    with pytest.raises(dflsim.InputError, match=r"state\['count'\].*only tensors"):
        run(GOSSIP | {"aggregator": Counting}, tmp_path)
