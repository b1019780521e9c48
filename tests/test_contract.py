"""What every method promises, whether built in or a user's. A new kind is tested as soon as it exists."""

import json

import numpy as np
import pytest
from own_methods import OWN_METHODS
from small_runs import HARSH, assert_same, final_models, run, vectors
from test_resume import interrupt

import dflsim
from dflsim.compute import applying, device

pytestmark = pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")

# Equal periods make wide waves.
BASE = vectors(12) | {"train": {"lr": 0.1, "steps": 1}, "eval": {"every": 3}}
BASE |= {"channel": {"loss": 0.2, "chunk_bytes": 16}, "nodes": {"churn": HARSH["nodes"]["churn"]}}
GOSSIP = BASE | {"topology": {"kind": "complete", "nodes": 4}, "duration": 6, "link": {"jitter": 1.2}}
SERVER = BASE | {"server": {"clients": 4, "participation": 0.75, "rounds": 6}}
MATRIX = {
    "data": {"dataset": {"kind": "synthetic", "image": [1, 3, 3], "train_rows": 80, "test_rows": 8}},
    "model": "linear",
}


def scenarios():
    for with_server, base in enumerate((GOSSIP, SERVER)):
        setting = "server" if with_server else "gossip"
        for name, kind in (dflsim.Aggregator.kinds | OWN_METHODS).items():
            if issubclass(kind, dflsim.Aggregator) and kind.works(with_server):
                yield pytest.param(base | {"aggregator": {"kind": kind}}, id=f"{setting}-{name}")
    for name, kind in (dflsim.Compressor.kinds | OWN_METHODS).items():
        if issubclass(kind, dflsim.Compressor) and name != "none":
            base = SERVER | MATRIX if issubclass(kind, dflsim.Codec) else SERVER
            yield pytest.param(base | {"compression": {"kind": kind}}, id=f"server-{name}")
    yield pytest.param(GOSSIP | {"compression": "topk"}, id="gossip-topk")
    yield pytest.param(
        GOSSIP | MATRIX | {"aggregator": "choco", "compression": "powersgd"}, id="choco-powersgd"
    )


@pytest.mark.parametrize("scenario", list(scenarios()))
def test_a_method_repeats_resumes_and_does_not_depend_on_its_waves(scenario, tmp_path, monkeypatch):
    # After an interrupted run, a search for cycles would take longer than the run.
    monkeypatch.setattr("gc.collect", lambda *_: 0)
    widths, call = [], applying._Application.__call__
    monkeypatch.setattr(
        applying._Application,
        "__call__",
        lambda self, at: widths.append(at.stop - at.start) or call(self, at),
    )
    whole, in_waves = final_models(scenario)
    assert whole.summary["status"] == "complete"
    assert max(widths, default=2) > 1

    interrupt(scenario, tmp_path, 2)
    assert (
        0 < json.loads((tmp_path / "summary.json").read_text())["activations"] < whole.summary["activations"]
    )
    assert_same(run(scenario, tmp_path, threads=2), whole)

    # A method that only mixes has no function on waves.
    if widths:
        widths.clear()
        monkeypatch.setattr(device, "CPU_TASK_BYTES", 1)
        np.testing.assert_allclose(final_models(scenario)[1], in_waves, atol=1e-5)
        assert max(widths) == 1
