"""Tasks, objectives and optimizers: one node against a plain loop, and several against tests/naive."""

from functools import partial
from types import SimpleNamespace

import naive.comparison as both
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from naive.comparison import GOSSIP, SERVER, cases, compare
from own_tasks import TRAIN, NextToken, on, rows_of
from small_runs import assert_same, run
from test_resume import interrupt
from torch import nn, optim
from torch.utils.data import Subset

import dflsim
from dflsim.compute.tracing.recording import record
from dflsim.compute.tracing.rewrites import for_many_nodes
from dflsim.scenario.loading import dump_scenario, load_scenario

ALONE = {"duration": 3, "topology": {"kind": "complete", "nodes": 1}, "eval": {"every": 1}}
SHORT = {"duration": 3, "topology.nodes": 4}
WEIGHTS = torch.tensor([1.0, 3.0, 0.5])


def half_squares(outputs, targets):
    return F.mse_loss(outputs, targets, reduction="sum") / len(targets) / 2


def by_position(outputs, targets, **options):
    return F.cross_entropy(outputs.transpose(1, 2), targets, **options)


def focal(outputs, targets):
    losses = F.cross_entropy(outputs, targets, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def smoothed(share):
    return {"objective": {"kind": "cross_entropy", "label_smoothing": share}}


SGD = partial(optim.SGD, lr=0.05)
PLAIN = {
    "classes": ("classes", {}, F.cross_entropy, SGD),
    "regression": ("regression", {}, half_squares, SGD),
    "multilabel": ("multilabel", {}, F.binary_cross_entropy_with_logits, SGD),
    "tokens": ("tokens", {}, by_position, SGD),
    "smoothing": ("classes", smoothed(0.2), nn.CrossEntropyLoss(label_smoothing=0.2), SGD),
    "smoothed tokens": ("tokens", smoothed(0.2), partial(by_position, label_smoothing=0.2), SGD),
    "a function": ("classes", {"objective": focal}, focal, SGD),
    "a module": ("regression", {"objective": nn.HuberLoss(delta=0.3)}, nn.HuberLoss(delta=0.3), SGD),
    "a class with keys": (
        "classes",
        {"objective": {"kind": "torch.nn:CrossEntropyLoss", "weight": WEIGHTS.tolist()}},
        nn.CrossEntropyLoss(WEIGHTS),
        SGD,
    ),
    "torch's loss on tokens": ("tokens", {"objective": F.cross_entropy}, by_position, SGD),
    "proximal": ("classes", {"proximal": 2.0}, F.cross_entropy, SGD),
    "adamw": ("tokens", {"optimizer": "adamw"}, by_position, partial(optim.AdamW, lr=0.05)),
    "a class keeps its defaults": (
        "classes",
        {"optimizer": "torch.optim:AdamW"},
        F.cross_entropy,
        partial(optim.AdamW, lr=0.05),
    ),
    "zero overrules them": (
        "classes",
        {"optimizer": optim.AdamW, "weight_decay": 0},
        F.cross_entropy,
        partial(optim.Adam, lr=0.05),
    ),
    **{
        made.func.__name__: ("classes", {"optimizer": made}, F.cross_entropy, made)
        for made in (
            partial(optim.RMSprop, lr=0.01, momentum=0.5, centered=True),
            partial(optim.Adafactor, lr=0.1),
            partial(optim.NAdam, lr=0.02, weight_decay=0.1),
        )
    },
}


@pytest.mark.parametrize("name", PLAIN)
def test_one_node_trains_as_a_plain_loop_does(name):
    task, train, loss, make_optimizer = PLAIN[name]
    outcome = both.run(ALONE | on(task) | {"train": {"epochs": 2} | train})

    x, y = (torch.tensor(each[:TRAIN]) for each in rows_of(task))
    torch.manual_seed(0)
    model, losses, norms = on(task)["model"](), [], []
    parameters = list(model.parameters())
    optimizer, as_vector = make_optimizer(parameters), nn.utils.parameters_to_vector
    for _ in range(3):
        start = as_vector(parameters).detach()
        for _ in range(2):
            optimizer.zero_grad()
            losses.append(loss(model(x), y.float() if task == "multilabel" else y))
            (
                losses[-1] + train.get("proximal", 0) / 2 * (as_vector(parameters) - start).square().sum()
            ).backward()
            norms.append(as_vector([each.grad for each in parameters]).norm())
            optimizer.step()

    assert outcome.traced
    torch.testing.assert_close(outcome.models[0], as_vector(parameters).detach(), atol=1e-5, rtol=0)
    metrics, mean_losses = outcome.result.metrics, torch.stack(losses).detach().view(3, 2).mean(1)
    assert metrics.loc[0, ["train_loss", "gradient_norm"]].isna().all()
    assert metrics["train_loss"][1:].tolist() == pytest.approx(mean_losses, 1e-5)
    assert metrics["gradient_norm"][1:].tolist() == pytest.approx(torch.tensor(norms[::2]), 1e-4)


UNEQUAL = {"data.partition": {"kind": "dirichlet", "alpha": 0.5}, "train.steps": None}
FLIPPING = {"attack": {"kind": "label_flip", "nodes": [1]}}
ADAGRAD = {"train.optimizer": {"kind": "torch.optim:Adagrad", "lr_decay": 0.1, "eps": 1e-3}}


class Keyed(NextToken):
    """It is called as a Hugging Face model is."""

    def forward(self, input_ids, attention_mask):
        return SimpleNamespace(logits=super().forward(input_ids * attention_mask))


def keyed_rows():
    items = [
        {"input_ids": x, "attention_mask": (y >= 0) * 1, "labels": y}
        for x, y in zip(*rows_of("tokens"), strict=True)
    ]
    return {"train": Subset(items, range(TRAIN)), "test": Subset(items, range(TRAIN, len(items)))}


@cases(
    keyed_inputs={"data": {"task": "tokens", "dataset": keyed_rows()}, "model": Keyed},
    multilabel=on("multilabel") | FLIPPING | {"train.objective.label_smoothing": 0.1},
    tokens=on("tokens") | FLIPPING | {"train.optimizer": "adamw", "train.lr": 0.02},
    own_loss_of_tokens=on("tokens") | {"train.objective": by_position},
    a_mean_over_rows={"train.objective": focal, "model.norm": "batch", "train.lr": 0.05},
    class_weights={"train.objective": nn.CrossEntropyLoss(WEIGHTS)},
    a_sum={"train.objective": nn.MSELoss(reduction="sum"), "train.lr": 0.02} | on("regression"),
    proximal={"train.proximal": 1.5, "train.clip": 0.5, "train.momentum": 0.5, "train.steps": 4},
    epochs=UNEQUAL | {"train.epochs": 1.5, "model.dropout": 0.2, "train.optimizer": "adam", "train.lr": 0.02},
    steps_by_node={
        "train.steps": [1, 4, 2, 4],
        "model.norm": "batch",
        "train.momentum": 0.5,
        "train.lr": 0.05,
    },
    own_optimizer=ADAGRAD | {"train.schedule": "cosine", "train.steps": {"uniform": [1, 4]}},
)
def test_gossip_agrees_with_the_naive_simulator(overrides):
    assert compare(GOSSIP, SHORT | overrides).traced


@cases(
    own_optimizer_is_reset=ADAGRAD | {"train.weight_decay": 0.1},
    scaffold=UNEQUAL | {"aggregator": "scaffold", "train.epochs": 1, "train.proximal": 0.5},
    scafcom={"aggregator": "scafcom", "train.steps": [1, 3, 2, 3, 1], "train.lr": 0.05},
)
def test_rounds_agree_with_the_naive_simulator(overrides):
    compare(SERVER, overrides | {"server.rounds": 3})


def test_epochs_round_up_to_whole_minibatches():
    train = load_scenario({"train": {"epochs": 0.07, "batch_size": 10}}).train
    assert train.steps_by_node([1000, 1001, 5, 0], 0).tolist() == [7, 8, 1, 1]


def test_an_own_optimizer_resumes_from_a_checkpoint(tmp_path):
    scenario = load_scenario(GOSSIP, SHORT | ADAGRAD | {"eval.every": 1})
    interrupt(scenario, tmp_path, 3)
    assert_same(run(scenario, tmp_path), run(scenario))


@pytest.mark.parametrize("train", [{"optimizer": "torch.optim:AdamW"}, {"optimizer": "adamw", "epochs": 0.5}])
def test_a_stored_scenario_means_the_same(train, tmp_path):
    scenario = load_scenario({"train": train})
    (tmp_path / "stored.yaml").write_text(dump_scenario(scenario))
    again = load_scenario(tmp_path / "stored.yaml")
    assert (dump_scenario(again), again.train.weight_decay) == (dump_scenario(scenario), 0.01)


def wrong_type():
    return nn.Sequential(nn.Embedding(5, 3), nn.Flatten())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.objective": nn.CrossEntropyLoss(reduction="none")}, r"one number, not shape \[8\]"),
        (
            {"train.objective": nn.BCEWithLogitsLoss()},
            r"objective: it fails on outputs of shape \[8, 3\] and int64",
        ),
        ({"train.objective": lambda outputs, targets: outputs.detach().sum()}, "has no gradient"),
        ({"train.objective": lambda outputs: 0}, "must take two arguments"),
        ({"train.objective": nn.BCELoss()}, "use BCEWithLogitsLoss"),
        (on("regression") | {"train.objective.label_smoothing": 0.1}, "a regression has no labels"),
        ({"train.optimizer": optim.LBFGS}, "a step here has one gradient"),
        ({"train.optimizer": optim.Adagrad, "train.momentum": 0.5}, "Adagrad has no such argument"),
        ({"train.optimizer": {"kind": optim.Adagrad, "lr": 0.1}}, "lr is 0.2 and optimizer.lr is 0.1"),
        ({"train.optimizer": {"kind": optim.Adagrad, "eps": -1}}, "Adagrad fails: Invalid epsilon"),
        ({"train.optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "each node needs its own"),
        ({"model": partial(nn.Linear, -1, 3)}, "building it fails: Trying to create tensor with negative"),
        ({"train.epochs": 1}, "give steps or epochs"),
        ({"train.steps": [1, 2]}, "the list has 2 values for 5 nodes"),
        (on("tokens", test_x=np.full((20, 5), 7)), r"model: it fails on rows .* index out of range"),
        ({"model": wrong_type}, r"model: it fails on rows of shape \[1, 4, 4\] and type float32"),
        (
            {"model": partial(nn.Linear, 4, 3)},
            r"shape \[8, 3\], or that as `logits`, not shape \[8, 1, 4, 3\]",
        ),
    ],
)
def test_a_mistake_gets_one_line(overrides, message):
    with pytest.raises(dflsim.InputError, match=message) as caught:
        run(GOSSIP, overrides=overrides)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_cross_entropy_for_many_nodes_is_torchs(reduction, weight):
    def with_gradient(outputs, targets):
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            loss = F.cross_entropy(leaf, targets, weight, ignore_index=1, reduction=reduction)
            return loss.detach(), torch.autograd.grad(loss.square().sum(), leaf)[0]

    generator = torch.Generator().manual_seed(0)
    outputs, targets = (
        torch.randn(2, 9, 3, generator=generator),
        torch.randint(3, (2, 9), generator=generator),
    )
    many = for_many_nodes(record(with_gradient, [outputs[0], targets[0]]), range(0), range(0))
    found = [each[1] for each in many(outputs, targets)]
    torch.testing.assert_close(found, list(with_gradient(outputs[1], targets[1])))
