"""What `select` picks, and how a choice that may still change is marked."""

import numpy as np
import pandas as pd
import pytest
from report_samples import made_up_sweep, note_of

import dflsim
import dflsim.report
from dflsim.cli.running import _show_means
from dflsim.report import plots, summaries
from dflsim.report.study import Study
from dflsim.results.selection import Criterion, choices


def line():
    inputs = np.random.default_rng(0).normal(size=(140, 3)).astype("float32")
    targets = inputs @ np.array([[1], [-2], [0.5]], "float32")
    return {
        "train_x": inputs[:100],
        "train_y": targets[:100],
        "test_x": inputs[100:],
        "test_y": targets[100:],
    }


REGRESSION = {
    "duration": 5,
    "topology": {"kind": "ring", "nodes": 3},
    "model": "linear",
    "data": {"dataset": line(), "validation": 0.2},
}


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setattr(dflsim.report, "write_report", lambda folder: None)

    def sweep(callbacks=(), **select):
        options = {"axes": {"train.lr": [0.0001, 0.1, 0.001]}, "select": {"over": ["train.lr"], **select}}
        return dflsim.sweep(REGRESSION, tmp_path, **options, workers=0, callbacks=callbacks)

    return sweep


def picked(result):
    return list(result.runs.query("selected")["train.lr"])


def test_a_regression_is_tuned_by_its_lowest_validation_loss(tune):
    result = tune()
    assert picked(result) == [0.1] == [result.runs["train.lr"][result.runs["val_loss"].idxmin()]]
    assert "best validation loss" in note_of(plots.final(result))
    assert plots.against(result, "train.lr").axes[0].get_ylabel() == "Validation loss"
    assert summaries.chosen(result, Study(result))["val_loss"][0] == result.runs["val_loss"].min()
    with pytest.raises(dflsim.InputError, match="a regression has no val_accuracy"):
        tune(by="val_accuracy")


def test_a_figure_of_ones_own_decides_in_the_direction_given(tune):
    callbacks = [lambda snapshot: {"val_fit": -snapshot.metrics["val_loss"]}]
    assert picked(tune(callbacks, by="val_fit", best="highest")) == [0.1]
    assert picked(tune(callbacks, by="val_fit", best="lowest")) == [0.0001]
    with pytest.raises(dflsim.InputError, match="did you mean 'val_fit'"):
        tune(callbacks, by="val_fitt", best="lowest")


@pytest.mark.parametrize("status", ["interrupted", "pending", "running", "failed", "diverged"])
@pytest.mark.parametrize(("scores", "best"), [([0.5, 0.5, 0.8, 0.1], 0.2), ([0.9, 0.1, 0.8, 0.9], 0.001)])
def test_only_a_diverged_run_counts_against_its_setting_and_seeds_are_compared_like_for_like(
    status, scores, best
):
    runs = pd.DataFrame({"lr": [0.001, 0.001, 0.2, 0.2], "seed": [0, 1, 0, 1], "val_accuracy": scores})
    marks = choices(runs.assign(status=[*["complete"] * 3, status]), ["lr"], ["lr"], Criterion())
    assert set(runs["lr"][marks["selected"]]) == {0.001 if status == "diverged" else best}
    assert set(marks["provisional"]) == {status != "diverged"}


def test_whatever_rests_on_an_unfinished_choice_is_marked(tmp_path, capsys):
    def figures(method, lr, seed):
        unfinished = (method, lr, seed) == ("swift", 0.3, 1)
        return {"status": "pending"} if unfinished else {"accuracy": 1 - lr, "val_accuracy": 1 - lr}

    axes = {"aggregator": ["swift", "dflaa", "local"], "train.lr": [0.1, 0.3]}
    sweep = made_up_sweep(tmp_path, axes, [0, 1], figures, tuned=["train.lr"])
    sweep.runs[["selected", "provisional"]] = choices(sweep.runs, list(axes), sweep.tuned, Criterion())
    for plot, marked in ((plots.curves, 1), (plots.final, 1), (plots.paired, 2)):
        figure = plot(sweep)
        assert "provisional for SWIFT:" in note_of(figure)
        assert sum(line.get_fillstyle() == "left" for line in figure.axes[0].lines) == marked
    study = Study(sweep)
    for table in summaries.means(study), summaries.chosen(sweep, study):
        assert list(table["choice by select"]) == ["provisional", "final", "final"]
    assert list(summaries.differences(study)["choice by select"]) == ["provisional", "provisional", "final"]
    _show_means(sweep)
    assert [row.split()[-1] for row in capsys.readouterr().out.splitlines()] == [
        "provisional",
        "yes",
        "no",
        "no",
    ]
