"""Further metrics against scikit-learn, and their way into the results."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own_tasks import TRAIN, on, rows_of
from sklearn.metrics import f1_score
from small_runs import run

import dflsim
from dflsim.report.contents import contents

BASE = {"duration": 2, "topology": {"kind": "ring", "nodes": 3}, "train": {"lr": 0.3}, "eval": {"every": 2}}
AVERAGES = ("macro", "weighted", "micro")


def margin(outputs, targets, scale=1):
    best = outputs.topk(2).values
    return scale * (best[..., 0] - best[..., 1]).mean()


@pytest.mark.parametrize("task", ["classes", "multilabel", "tokens"])
def test_each_nodes_scores_are_scikit_learns(task, monkeypatch):
    monkeypatch.setattr("dflsim.compute.learner.BATCH_ROWS", 3)
    monkeypatch.setattr("dflsim.compute.learner.KEPT_OUTPUT_BYTES", 1)
    metrics = [{"kind": "f1", "average": each, "name": each} for each in AVERAGES]
    metrics += [{"kind": margin, "scale": 2}, *["perplexity"] * (task != "multilabel")]
    snapshots = []
    overrides = {"eval.metrics": metrics, "compute.batched": task != "classes"}
    result = run(BASE | on(task), overrides=overrides, callbacks=[snapshots.append])

    x, y = (torch.tensor(each[TRAIN:]) for each in rows_of(task))
    for node, found in result.nodes.iterrows():
        outputs = snapshots[-1].model(node)(x).detach()
        if task == "multilabel":
            labels, guesses = y, outputs > 0
            expected = {"loss": F.binary_cross_entropy_with_logits(outputs, y.float())}
        else:
            labels, guesses = y[y >= 0], outputs.argmax(-1)[y >= 0]
            loss = F.cross_entropy(outputs[y >= 0], labels)
            expected = {"loss": loss, "perplexity": loss.exp()}
        expected |= {each: f1_score(labels, guesses, average=each) for each in AVERAGES}
        expected |= {"accuracy": (labels == guesses).float().mean(), "margin": margin(outputs, y, 2)}
        assert found[list(expected)].tolist() == pytest.approx(list(map(float, expected.values())), 1e-5)
    assert result.summary["margin"] == pytest.approx(result.nodes["margin"].mean())


def test_metrics_and_callbacks_reach_the_table_the_choice_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr("dflsim.report.write_report", lambda *_, **__: None)

    def clock(snapshot):
        return {"twice": 2 * snapshot.time, "auc": 7}

    study = dflsim.sweep(
        BASE | on("classes"),
        tmp_path,
        overrides={"eval.metrics": ["f1", margin], "data.validation": 0.3},
        axes={"aggregator": ["dflaa", "local"], "train.lr": [0.001, 0.5]},
        select={"over": ["train.lr"], "by": "val_margin", "best": "lowest"},
        callbacks=[clock],
        workers=0,
    )
    runs = study.runs
    assert runs[["twice", "final_auc"]].drop_duplicates().to_numpy().tolist() == [[4, 7]]
    assert (runs["auc"] < 1).all()
    assert runs[["f1", "val_f1", "margin", "train_loss", "gradient_norm"]].notna().all(axis=None)
    assert runs.index[runs["selected"]].tolist() == runs.groupby("aggregator")["val_margin"].idxmin().tolist()
    items = {item.name: item for section in contents(study).sections.values() for item in section}
    difference = items["differences-own-2"].make().frame["margin difference"]
    assert difference.tolist() == pytest.approx(np.diff(runs["margin"][runs["selected"]]))


def auc(outputs, targets):
    return 0.5


@pytest.mark.parametrize(
    ("task", "metrics", "message"),
    [
        ("classes", [auc], "'auc' is taken"),
        ("classes", ["f1", "f1"], "'f1' is taken"),
        ("classes", {"bytes_sent": auc}, "'bytes_sent' is taken"),
        ("classes", [lambda outputs, targets: outputs.sum(1)], r"one number, not shape \[20\]"),
        ("classes", [f1_score], r"f1_score fails on outputs of shape \[20, 3\]"),
        ("regression", "f1", "f1 needs labels"),
        ("multilabel", "perplexity", "is for classes and tokens"),
    ],
)
def test_a_mistake_gets_one_line(task, metrics, message):
    with pytest.raises(dflsim.InputError, match=message):
        run(BASE | on(task), overrides={"eval.metrics": metrics})
