"""Which runs a sweep stands for, and which of them `select` picks."""

import math
from types import SimpleNamespace

import pandas as pd
import pytest

from dflsim import InputError, ScenarioWarning
from dflsim.learning import sizes
from dflsim.results.selection import Criterion, choices
from dflsim.scenario.loading import read_document
from dflsim.sweeps.local import cores, worker_count
from dflsim.sweeps.plan import plan_sweep


def plan(*overrides, base=None, **sweep):
    source = {"topology": {"nodes": 6}, "model": "linear", **(base or {}), "sweep": sweep}
    return plan_sweep(read_document(source, overrides), train=True)


def labels(planned):
    return [tuple(cell.labels.values()) for cell in planned.cells]


def test_cells_with_the_same_model_share_its_measurement(monkeypatch):
    measured, measure = [], sizes._measure
    monkeypatch.setattr(sizes, "_measure", lambda *given: measured.append(given) or measure(*given))
    plan(base={"model": "mlp"})
    for_one = len(measured)
    measured.clear()
    planned = plan(base={"model": "mlp"}, axes={"model.hidden": [4, 8], "train.lr": [0.1, 1]}, seeds=[0, 1])
    assert len({cell.estimate.parameters for cell in planned.cells}) == 2
    assert len(measured) == 2 * for_one > 0


def test_every_combination_runs_under_every_seed():
    planned = plan(axes={"channel.loss": [0.1, 0.5], "topology": ["ring", "complete"]}, seeds=[4, 7])
    found = [
        (each.scenario.channel.loss, each.scenario.topology.kind, each.scenario.seed)
        for each in planned.cells
    ]
    assert sorted(found) == [(a, b, c) for a in (0.1, 0.5) for b in ("complete", "ring") for c in (4, 7)]
    assert {cell.scenario.topology.nodes for cell in planned.cells} == {6}
    assert planned.axes == {"channel.loss": [0.1, 0.5], "topology": ["ring", "complete"]}


def test_an_axis_applies_only_to_the_kinds_that_have_its_key():
    planned = plan(axes={"aggregator.tau": [1, 2], "aggregator": ["dflaa", "swift"]})
    assert labels(planned) == [(1, "dflaa"), ("swift",), (2, "dflaa")]
    assert planned.cells[2].scenario.aggregator.tau == 2


def test_bundles_set_several_keys_and_exclude_drops_matches():
    method = {"dense": None, "sparse": {"compression": "topk", "train.lr": 0.03}}
    planned = plan(
        axes={"method": method, "channel.loss": [0, 0.5]}, exclude=[{"method": "sparse", "channel.loss": 0.0}]
    )
    assert labels(planned) == [("dense", 0), ("dense", 0.5), ("sparse", 0.5)]
    assert (planned.cells[2].scenario.compression.kind, planned.cells[2].scenario.train.lr) == ("topk", 0.03)


def test_whole_components_are_labelled_and_can_be_excluded_by_kind():
    axes = {"aggregator": [{"kind": "dflaa", "ipw": False}, "swift", "local"]}
    assert plan(axes=axes).axes == {"aggregator": ["dflaa(ipw=false)", "swift", "local"]}
    assert plan(axes=axes, exclude=[{"aggregator": ["dflaa", "local"]}]).axes == {"aggregator": ["swift"]}


def test_setting_a_swept_key_narrows_the_sweep():
    sweep = {"axes": {"channel.loss": [0.1, 0.5]}, "seeds": [0, 1]}
    (cell,) = plan("channel.loss=0.2", "seed=9", **sweep).cells
    assert (cell.labels, cell.scenario.channel.loss, cell.scenario.seed) == ({"channel.loss": 0.2}, 0.2, 9)
    assert labels(plan("sweep.axes.channel.loss=[0.3]", "sweep.seeds=[5]", **sweep)) == [(0.3,)]


RADIOS = {
    "a": {"aggregator": "dflaa", "channel.loss": 0.5},
    "b": {"aggregator": "swift", "channel": {"kind": "gilbert_elliott", "loss": 0.4}},
    "c": {"aggregator": "local"},
}


@pytest.mark.parametrize("given", ["channel.loss=0.1", "channel={loss: 0.1}"])
def test_a_set_key_holds_in_every_cell_whatever_the_bundles_set(given):
    with pytest.warns(ScenarioWarning, match="overrules what method sets in a, b"):
        cells = plan(given, axes={"method": RADIOS}).cells
    assert [cell.scenario.channel.loss for cell in cells] == [0.1] * 3
    assert [cell.scenario.aggregator.kind for cell in cells] == ["dflaa", "swift", "local"]


@pytest.mark.filterwarnings("error")
def test_setting_a_section_keeps_what_it_does_not_spell_out():
    cells = plan("channel=gilbert_elliott", axes={"method": RADIOS}).cells
    assert [cell.scenario.channel.loss for cell in cells] == [0.5, 0.4, 0]
    assert {cell.scenario.channel.kind for cell in cells} == {"gilbert_elliott"}
    assert labels(plan("channel=gilbert_elliott", axes={"channel.loss": [0.1, 0.5]})) == [(0.1,), (0.5,)]
    assert labels(plan("channel={loss: 0.2}", axes={"channel.loss": [0.1, 0.5]})) == [(0.2,)]


@pytest.mark.parametrize(
    ("given", "axes"),
    [
        ("channel.loss=0.1", {"radio": {"a": {"channel.loss": 0.2}, "b": {"channel.loss": 0.3}}}),
        ("aggregator=local", {"rule": {"a": {"aggregator.kind": "dflaa"}, "b": {"aggregator": "swift"}}}),
        ("aggregator.tau=3", {"aggregator": [{"kind": "dflaa", "tau": 1}, {"kind": "dflaa", "tau": 2}]}),
    ],
)
def test_a_set_key_may_not_make_two_labels_the_same(given, axes):
    with pytest.raises(InputError, match="the same; change the axis"):
        plan(given, axes=axes)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"axes": {"channel.los": [0.1]}}, "did you mean 'loss'.*no cell"),
        ({"axes": {"aggregator": ["swift", "local"], "aggregator.tau": [1]}}, "aggregator.tau.*no cell"),
        ({"axes": {"channel.loss": [0.1, 30]}}, "30% is 0.3.*in the cell channel.loss=30"),
        ({"axes": {"nodes.period": [1, [1, 2]]}}, "2 values for 6 nodes"),
        ({"axes": {"channel.loss": 0.1}}, "expected a list"),
        ({"axes": {"channel.loss": []}}, "at least one"),
        ({"axes": {"channel.loss": [1, 1.0]}}, "both labelled"),
        ({"axes": {"seed": [0, 1]}}, "sweep.seeds"),
        ({"axes": {"method": {"a": "dflaa"}}}, "set of overrides"),
        ({"axes": {"method": {"a": {"train.lr": 1}}, "train.lr": [2]}}, "both method and train.lr"),
        ({"axes": {"m": {"a": {"train.lr": 1}}, "train": [{"lr": 2}]}}, "both train and m set train.lr"),
        ({"axis": {}}, "did you mean 'axes'"),
        ({"seeds": 3}, "sweep.seeds.*list"),
        ({"axes": {"aggregator": ["swift"]}, "exclude": [{"aggregator": "swit"}]}, "did you mean 'swift'"),
        ({"axes": {"aggregator": ["swift"]}, "exclude": [{"aggregator": "swift"}]}, "every cell"),
        ({"axes": {"train.lr": [1]}, "select": {"over": ["train.rl"]}}, "did you mean 'train.lr'"),
        ({"axes": {"train.lr": [1]}, "select": {"over": ["train.lr"]}}, "needs data.validation"),
        ({"axes": {"train.lr": [1]}, "select": {"over": ["train.lr"], "by": "accuracy"}}, "val_accuracy"),
        ({"axes": {"train.lr": [1]}, "select": {"over": ["train.lr"], "by": "val_hits"}}, "needs best"),
        ({"select": {"over": ["train.lr"], "by": "val_loss", "best": "highest"}}, "is the lowest"),
        ({"select": {"over": ["train.lr"], "best": "highest"}}, "best needs by"),
        ({"axes": {"train.lr": range(1000), "duration": range(1000)}}, "1,000,000 runs is past the limit"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(sweep, message):
    with pytest.raises(InputError, match=message):
        plan(**sweep)


def test_select_takes_each_methods_best_mean_on_validation_data():
    rows = [
        ("a", 0.1, "complete", 0.9, 0.99),
        ("a", 0.1, "complete", 0.3, 0.99),
        ("a", 0.2, "complete", 0.7, 0.1),
        ("a", 0.2, "complete", 0.6, 0.1),
        ("b", 0.1, "complete", 0.5, 0.5),
        ("b", 0.1, "complete", 0.5, 0.5),
        ("b", 0.2, "complete", 0.9, 0.9),
        ("b", 0.2, "diverged", 0.9, 0.9),
        ("c", math.nan, "complete", 0.1, 0.1),
    ]
    runs = pd.DataFrame(rows, columns=["method", "lr", "status", "val_accuracy", "accuracy"])
    marks = choices(runs.assign(seed=runs.index % 2), ["method", "lr"], ["lr"], Criterion())
    assert list(runs.index[marks["selected"]]) == [2, 3, 4, 5, 8]
    assert not marks["provisional"].any()


def test_workers_are_capped_by_jobs_memory_and_gpus():
    job = SimpleNamespace(network_bytes=10**9, tensor_bytes=4 * 10**9, memory_bytes=5 * 10**9)
    job.on_card = lambda _: job
    jobs, plenty = [job] * 1000, 10**15
    assert worker_count(None, jobs, plenty, []) == cores()
    assert worker_count(8, jobs[:3], plenty, []) == 3
    assert worker_count(8, jobs, 11 * 10**9, []) == 2
    assert worker_count(8, jobs, 0, []) == 1
    assert worker_count(None, jobs, plenty, [80 * 10**9] * 3) == 3
    assert worker_count(8, jobs, plenty, [10 * 10**9] * 2) == 4
