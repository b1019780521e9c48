"""One scenario has one result, and a run leaves its process as it found it."""

import gc
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from small_runs import HARSH, ON_THE_AIR, SMALL, assert_same, run, simulate

import dflsim
from dflsim.scenario.loading import dump_scenario, load_scenario

MODEL = {"hidden": [16], "norm": "batch", "dropout": 0.2}
BASE = SMALL | HARSH | {"model": MODEL, "train": SMALL["train"] | {"optimizer": "adam", "lr": 0.01}}
GOSSIP = BASE | {"topology": {"nodes": 8}, "duration": 5, "eval": {"every": 5}}
SERVER = BASE | {"server": {"clients": 8, "participation": 0.6, "rounds": 4}, "eval": {"every": 4}}


@pytest.mark.parametrize(
    "scenario",
    [
        GOSSIP,
        GOSSIP | ON_THE_AIR,
        GOSSIP | {"compute": {"batched": False}, "compression": "topk", "attack": "alie"},
        GOSSIP | {"compute": {"batched": False}, "aggregator": "choco", "compression": "qsgd"},
        SERVER | {"compute": {"batched": False}, "aggregator": "scafcom", "compression": "randk"},
    ],
)
def test_threads_do_not_matter(scenario):
    assert_same(run(scenario, threads=1), run(scenario, threads=4))


def test_another_process_with_another_past_and_hash_seed_agrees(tmp_path):
    scenario = GOSSIP | {"aggregator": "ad_psgd", "compression": "randk", "attack": "gaussian"}
    (tmp_path / "s.yaml").write_text(dump_scenario(load_scenario(scenario)))
    code = "import dflsim; dflsim.run('s.yaml', 'out', device='cpu')"
    environment = os.environ | {"PYTHONHASHSEED": "4321", "OMP_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], cwd=tmp_path, env=environment, check=True)
    other = run(scenario | {"seed": 1})
    here = run(scenario)
    assert_same(here, dflsim.load(tmp_path / "out"))
    assert all(here.summary[key] != other.summary[key] for key in ("events_hash", "weights_hash"))


def test_methods_under_one_seed_meet_the_same_network():
    scenario = GOSSIP | {"link": HARSH["link"] | {"queue": 3}}
    kinds = ("dflaa", "local", "swift", "push_sum", "median", "ad_psgd", "choco")
    assert len({simulate(scenario | {"aggregator": kind}).summary["events_hash"] for kind in kinds}) == 1


def test_observing_does_not_change_the_run(tmp_path):
    def vandal(snapshot):
        snapshot.weights(0).zero_()
        torch.nn.init.zeros_(next(snapshot.model(1).parameters()))

    record = {"trace": True, "models": True, "links": 1, "influence_chunks": 0}
    watched, plain = run(GOSSIP | {"record": record}, tmp_path, callbacks=[vandal]), run(GOSSIP)
    assert all(watched.summary[key] == plain.summary[key] for key in ("events_hash", "weights_hash"))


def process_state():
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        (torch.tensor(1e-40) * 1).item(),
        (gc.isenabled(), gc.get_threshold()),
        signal.getsignal(signal.SIGINT),
    )


@pytest.mark.parametrize("gradients", [True, False])
def test_the_process_is_left_as_it_was(request, gradients):
    # A run works with one thread, so that number would hide a failure to restore it.
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(3)
    with torch.set_grad_enabled(gradients):
        before = process_state()
        result = run(GOSSIP | {"model": MODEL | {"init": "independent"}})
        assert process_state() == before
        with pytest.raises(ZeroDivisionError):
            run(GOSSIP, callbacks=[lambda _: 1 / 0])
        assert process_state() == before
    assert result.summary["loss"] < result.metrics["loss"][0]
