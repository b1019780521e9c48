"""Runs that 0.1.0 left unfinished end as 0.1.0 would have ended them."""

import json
import shutil
from pathlib import Path

import pytest
from small_runs import run

import dflsim

STORED = Path(__file__).parent / "stored_runs" / "format_1_unfinished"
FINISHED = json.loads((STORED / "finished.json").read_text())
EXACT = ("status", "events_hash", "activations", "bytes_sent", "bytes_delivered")
BY_ROUNDING = ("accuracy", "loss", "consensus_distance", "auc", "bias", "chunk_aoi", "mean_aoi")


@pytest.mark.parametrize("name", FINISHED)
def test_it_resumes_to_the_result_of_the_release_that_began_it(tmp_path, name):
    folder, expected = shutil.copytree(STORED / name, tmp_path / "run"), FINISHED[name]
    assert dflsim.load(folder).summary["status"] == "interrupted"
    overrides = {"aggregator.weighting": "equal"} if name == "fedavg" else {}
    summary = run(folder / "scenario.yaml", folder, overrides=overrides).summary
    assert [summary[key] for key in EXACT] == [expected[key] for key in EXACT]
    for key in BY_ROUNDING:
        assert summary[key] == (expected[key] and pytest.approx(expected[key], 1e-3)), key
    assert not list(folder.glob("*damaged*"))


def test_resuming_names_the_default_that_has_changed(tmp_path):
    folder = shutil.copytree(STORED / "fedavg", tmp_path / "run")
    with pytest.raises(dflsim.InputError, match=r"aggregator\.weighting was equal and is now samples"):
        run(folder / "scenario.yaml", folder)
    assert len(dflsim.load(folder).metrics) > 1
