"""A run's folder: its files, its identity and users' own figures."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from small_runs import PAIR, SMALL, assert_same, final_models, run, simulate

import dflsim

BRIEF = SMALL | {"topology": {"nodes": 3}, "channel": {"loss": 0.3}, "duration": 4, "eval": {"every": 1}}
ROUNDS = SMALL | {"server": {"clients": 3, "rounds": 2}}
STORED = Path(__file__).parent / "stored_runs"

PROMISED = {
    "summary": "format status accuracy loss auc consensus_distance chunk_aoi mean_aoi peak_aoi bias "
    "update_gain bytes_sent bytes_delivered activations wall_seconds events_hash weights_hash versions",
    "metrics": "time accuracy accuracy_std loss chunk_aoi chunk_aoi_std bytes_sent bytes_sent_std",
    "nodes": "node samples activations accuracy influence",
    "links": "source target loss messages delivered q_hat mean_aoi peak_aoi chunk_aoi weight",
}


def assert_promised(result):
    for part, names in PROMISED.items():
        assert set(names.split()) <= set(getattr(result, part)), part


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("scenario", [BRIEF, ROUNDS, BRIEF | {"topology": {"nodes": 1}}])
def test_a_folder_gives_back_the_result_and_can_be_run_again(tmp_path, scenario, train):
    result = run(scenario, tmp_path, train=train)
    assert_promised(result)
    assert_same(dflsim.load(tmp_path), result)
    assert_same(run(tmp_path / "scenario.yaml", train=train), result)
    json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)


def test_learning_figures_follow_their_definitions():
    result, models = final_models(BRIEF | {"attack": {"kind": "label_flip", "nodes": [1]}})
    summary, accuracy = result.summary, result.metrics["accuracy"].to_numpy()
    honest = result.nodes.query("honest")
    assert honest["node"].tolist() == [0, 2]
    assert summary["accuracy"] == pytest.approx(honest["accuracy"].mean())
    assert summary["loss"] == pytest.approx(honest["loss"].mean())
    assert summary["auc"] == pytest.approx((accuracy[1:] + accuracy[:-1]).sum() / 2 / 4)
    assert summary["consensus_distance"] == pytest.approx(((models[0] - models[2]) ** 2).sum() / 4, rel=1e-4)
    assert summary["bytes_sent"] == 4 * summary["parameters"] * 4 * len(result.links)


def test_time_and_bytes_to_a_target():
    scenario = BRIEF | {"train": {"lr": 0.5}}
    metrics = run(scenario).metrics
    best = metrics.loc[metrics["accuracy"][:3].idxmax()]
    summary = run(scenario | {"eval": {"every": 1, "target": best["accuracy"]}}).summary
    assert (summary["time_to_target"], summary["bytes_to_target"]) == (best["time"], best["bytes_sent"])
    assert run(BRIEF | {"eval": {"target": 1}}).summary["time_to_target"] is None


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}


def test_a_finished_folder_is_returned_as_it_is(tmp_path):
    first = run(BRIEF, tmp_path)
    before = contents(tmp_path)
    assert run(BRIEF, tmp_path, threads=2).summary == first.summary
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({"channel": {"loss": 0.4}}, {}, "channel.loss was 0.3 and is now 0.4"),
        ({"aggregator": "swift"}, {}, "aggregator.kind was dflaa and is now swift"),
        ({}, {"train": True}, "--no-train was dropped"),
        ({}, {"callbacks": [lambda _: None]}, "the callbacks, or values that they refer to, changed"),
    ],
)
def test_another_run_is_refused_with_what_changed(tmp_path, keys, options, words):
    simulate(BRIEF, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(dflsim.InputError, match=rf"holds another run \({words}\)"):
        run(BRIEF | keys, tmp_path, **{"train": False} | options)
    assert contents(tmp_path) == before


def test_an_edited_file_is_another_run(tmp_path):
    scenario = BRIEF | {"topology": {"kind": "file", "path": tmp_path / "links.csv"}}
    (tmp_path / "links.csv").write_text("source,target,loss\na,b,0.1\n")
    simulate(scenario, tmp_path / "out")
    (tmp_path / "links.csv").write_text("source,target,loss\na,b,0.2\n")
    with pytest.raises(dflsim.InputError, match=r"topology\.path was edited"):
        simulate(scenario, tmp_path / "out")


@pytest.mark.parametrize("name", ["links.csv", "scenario.yaml", "summary.json", "identity.json"])
def test_other_peoples_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(dflsim.InputError, match=name):
        simulate(BRIEF, tmp_path)
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["{}"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 3}')
    with pytest.raises(dflsim.InputError, match="has format 3"):
        dflsim.load(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["<script>", "=1+1", "a_b&c", "../x", "NA", "007", "'q", "-1", "-a", "@x", 'a,"b"', "nœud", "1e3"],
        ["1.0", "007", "8"],
        ["NA", "nan"],
        ["True", "false"],
    ],
)
def test_node_names_stay_text_in_every_file(tmp_path, names):
    links = list(map(list, zip(names, names[1:] + names[:1], strict=True)))
    scenario = {"topology": {"kind": "inline", "links": links}, "record": {"trace": True, "models": True}}
    result = run(BRIEF | scenario, out := tmp_path / "out")
    loaded = dflsim.load(out)
    assert_same(loaded, result)
    assert loaded.nodes["node"].tolist() == loaded.links["source"].tolist() == names
    for column in (loaded.classes["node"], loaded.link_history["target"], loaded.trace["sender"]):
        assert set(column) == set(names)
    assert {key.rpartition("/")[0] for key in safetensors.torch.load_file(out / "models.safetensors")} == {
        *names
    }
    assert simulate(out / "scenario.yaml", overrides={"record": {}}).nodes["node"].tolist() == names
    for path in out.glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "@", "+", "-a"))]
    assert list(tmp_path.iterdir()) == [out]
    assert len({path.stat().st_mode for path in out.glob("[!.]*")}) == 1


def test_callbacks_add_columns_and_see_the_saved_models(tmp_path):
    def measure(snapshot):
        first = next(snapshot.model(2).parameters())
        return {"sum": first.sum(), "target": snapshot.time / 8, "=late": np.float32(snapshot.time) > 2}

    result = run(BRIEF | {"record": {"models": True}}, tmp_path, callbacks=[measure, lambda _: None])
    assert_same(dflsim.load(tmp_path), result)
    assert result.metrics["target"].tolist() == [0, 0.125, 0.25, 0.375, 0.5]
    assert result.metrics["=late"].tolist() == [0, 0, 0, 1, 1]
    saved = safetensors.torch.load_file(tmp_path / "models.safetensors")["2/1.weight"]
    assert result.metrics["sum"].iloc[-1] == pytest.approx(saved.sum().item(), abs=1e-5)


@pytest.mark.parametrize(
    ("callbacks", "words"),
    [
        ([lambda _: 0.0], "dict of figures"),
        ([lambda _: {"accuracy": 1}], "already a column"),
        ([lambda _: {"x": torch.zeros(2)}], "not a number"),
        ([lambda snapshot: snapshot.weights(0)], "without training"),
        (print, "list of functions"),
    ],
)
def test_a_callbacks_mistakes_are_named(callbacks, words):
    with pytest.raises(dflsim.InputError, match=words):
        simulate({"topology": PAIR}, callbacks=callbacks)


# Version 0.1.0 wrote this folder. Never write it again: a new format gets a folder of its own.
def test_a_stored_run_of_format_1_opens():
    result = dflsim.load(STORED / "format_1")
    assert_promised(result)
    assert (result.summary["status"], result.summary["activations"]) == ("interrupted", 4)
    assert result.nodes["node"].tolist() == ["007", "=b"]
    assert result.metrics["time"].tolist() == [0, 1, 2]
    assert set(result.trace["sender"]) == {"007", "=b"}
    assert (
        simulate(STORED / "format_1" / "scenario.yaml", overrides={"record": {}}).summary["activations"] == 8
    )


def test_a_stored_checkpoint_of_format_1_resumes_to_the_whole_result(tmp_path):
    folder = shutil.copytree(STORED / "format_1", tmp_path / "resumed")
    resumed, fresh = (run(folder / "scenario.yaml", out) for out in (folder, tmp_path / "fresh"))
    assert resumed.summary["events_hash"] == fresh.summary["events_hash"]
    # Format 1 kept no tally of training, so it is unknown up to the first evaluation after the checkpoint.
    fresh.metrics.loc[:3, ["train_loss", "gradient_norm"]] = float("nan")
    # Nor did it keep the coordinates that were sent, which the bias of sparse messages needs.
    fresh.metrics["bias"] = float("nan")
    resumed.metrics = resumed.metrics[fresh.metrics.columns]
    # Another machine wrote the first half, so it may differ by rounding.
    for name in ("metrics", "links"):
        pd.testing.assert_frame_equal(getattr(resumed, name), getattr(fresh, name), rtol=1e-4)
