"""A run's identity covers the data and the code that it really used."""

import functools
import gzip
import json
import pickle
import runpy
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import dflsim
import dflsim.report
from dflsim.config.plugins import load_plugin
from dflsim.learning.datasets import reading_once
from dflsim.scenario.estimate import estimate
from dflsim.scenario.identity import differences, identity
from dflsim.scenario.loading import load_scenario
from dflsim.sweeps import cluster
from dflsim.sweeps.jobs import Job
from dflsim.sweeps.worker import Worker

TINY = {
    "duration": 2,
    "topology": {"kind": "ring", "nodes": 3},
    "model": "linear",
    "data": {
        "dataset": {"kind": "synthetic", "image": [1, 2, 2], "classes": 2, "train_rows": 30, "test_rows": 9}
    },
}
RULE = """
import functools, importlib, pathlib, sys, dflsim
HERE = pathlib.Path(__file__).parent
{top}

class Rule(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        {inside}
        return [WEIGHT] * len(inbox)
"""
EXTEND = "sys.path.insert(0, str(HERE.parent / 'elsewhere'))"
READ = "float((HERE / 'weight.txt').read_text())"
ROWS = """
import numpy as np
calls = []

def rows():
    calls.append(1)
    x = np.loadtxt("rows.txt").reshape(-1, 1)
    return x, np.arange(len(x)) % 2, x, np.arange(len(x)) % 2
"""
WITH_RULE = TINY | {"aggregator": "study/rule.py:Rule"}
WITH_ROWS = TINY | {"data": {"dataset": "rows.py:rows"}}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(dflsim.report, "write_report", lambda folder: None, raising=False)
    monkeypatch.setenv("DFLSIM_CACHE", str(tmp_path / "cache"))
    yield
    for name in ("far_weight", "far_base"):
        sys.modules.pop(name, None)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def write_rule(top="", inside=""):
    write("study/rule.py", RULE.format(top=top, inside=inside))


def identity_of(source):
    return identity(load_scenario(source), "cpu", True)


def assert_edit_is_noticed(scenario, edit, message, **options):
    """The old run is returned until the edit, and afterwards the new input is really used."""
    first = dflsim.run(scenario, "first", **options).summary
    assert dflsim.run(scenario, "first", **options).summary["wall_seconds"] == first["wall_seconds"]
    edit()
    with pytest.raises(dflsim.InputError, match=message):
        dflsim.run(scenario, "first", **options)
    assert dflsim.run(scenario, "second", **options).summary["weights_hash"] != first["weights_hash"]


def test_a_file_that_a_data_function_opens():
    write("rows.py", ROWS)
    write("rows.txt", "1 2 3 4 5 6")
    assert_edit_is_noticed(
        WITH_ROWS, lambda: write("rows.txt", "1 2 3 4 5 9"), "rows of data.dataset changed"
    )


def test_many_cells_call_a_data_function_and_a_factory_no_more_than_one_does():
    write("rows.py", f"{ROWS}\nimport torch\ndef net():\n calls.append(2)\n return torch.nn.Linear(1, 2)")
    write("rows.txt", "1 2 3 4 5 6")
    with reading_once():
        for seed in range(5):
            identity_of(WITH_ROWS | {"seed": seed, "model": "rows.py:net"})
    assert load_plugin("rows.py:calls", Path()).target == [1, 2, 2]


def write_mnist(level):
    folder = Path("data/MNIST/raw")
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4i", 2051, 30, 28, 28) + bytes([level, 0]) * (15 * 784)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        labels = struct.pack(">2i", 2049, 30) + bytes(range(10)) * 3
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


WITH_ROOT = TINY | {"data": {"dataset": "mnist", "root": "data"}}


@pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")
def test_files_under_the_data_root():
    write_mnist(100)
    assert_edit_is_noticed(WITH_ROOT, lambda: write_mnist(200), "rows of data.dataset changed")
    stored = identity_of(WITH_ROOT)
    shutil.rmtree("data")
    assert differences(stored, identity_of(WITH_ROOT)) == []


@pytest.mark.parametrize(
    ("on_path", "top", "inside"),
    [
        (True, "from far_weight import WEIGHT", ""),
        (False, f"{EXTEND}; from far_weight import WEIGHT", ""),
        (False, f"{EXTEND}\nlazy from far_weight import WEIGHT", ""),
        (False, EXTEND, "from far_weight import WEIGHT"),
        (False, f"{EXTEND}; WEIGHT = importlib.import_module('far_' + 'weight'.lower()).WEIGHT", ""),
    ],
)
def test_a_module_in_another_folder(on_path, top, inside):
    write_rule(top, inside)
    write("elsewhere/far_weight.py", "from far_base import WEIGHT")
    write("elsewhere/far_base.py", "WEIGHT = 0.5")
    if on_path:
        sys.path.append(str(Path("elsewhere").resolve()))
    assert Path("elsewhere/far_base.py").resolve() in load_plugin("study/rule.py:Rule", Path()).sources
    assert_edit_is_noticed(
        WITH_RULE,
        lambda: write("elsewhere/far_base.py", "WEIGHT = 0.1"),
        "far_base.py, which the code of aggr",
    )


def test_a_module_that_the_session_imported_before_it_was_edited_is_read_afresh():
    write_rule(f"{EXTEND}; from far_weight import WEIGHT")
    write("elsewhere/far_weight.py", "WEIGHT = 0.5")
    sys.path.append(str(Path("elsewhere").resolve()))
    assert __import__("far_weight").WEIGHT == 0.5
    sys.path.pop()
    write("elsewhere/far_weight.py", "WEIGHT = 0.1")
    assert load_scenario(WITH_RULE).aggregator.weigh([None], None) == [0.1]


def rule_with_a_lazy_import(weight):
    write("elsewhere/far_weight.py", f"WEIGHT = {weight}")
    sys.path.append(str(Path("elsewhere").resolve()))
    sys.modules.pop("far_weight", None)
    names = {"__name__": "__main__", "__file__": "script.py"}
    top = "lazy from far_weight import WEIGHT\nlazy import not_installed"
    exec(RULE.format(top=top, inside="if not node: not_installed.call()"), names)
    return TINY | {"aggregator": names["Rule"]}


def test_what_a_script_imports_lazily_counts_whether_or_not_it_has_been_used():
    scenario = rule_with_a_lazy_import(0.5)
    before = identity_of(scenario)
    dflsim.run(scenario)
    assert identity_of(scenario) == before
    edited = identity_of(rule_with_a_lazy_import(0.125))
    assert "the code of aggregator was edited" in differences(before, edited)


def test_what_a_script_imports_lazily_reaches_a_worker():
    scenario = rule_with_a_lazy_import(0.5)
    runs = dflsim.sweep(scenario, "out", workers=1).runs
    assert list(runs["weights_hash"]) == [dflsim.run(scenario).summary["weights_hash"]], list(runs["error"])


def test_a_file_that_a_plugin_reads_as_it_is_loaded():
    write_rule(f"WEIGHT = {READ}")
    write("study/weight.txt", "0.5")
    assert_edit_is_noticed(WITH_RULE, lambda: write("study/weight.txt", "0.1"), "weight.txt, which the code")


def test_weights_that_a_factory_loads_unseen_by_python():
    write(
        "net.py",
        "import safetensors.torch, torch\ndef net():\n"
        " body = torch.nn.Linear(4, 4, bias=False)\n"
        " body.load_state_dict(safetensors.torch.load_file('body.safetensors'))\n"
        " return torch.nn.Sequential(torch.nn.Flatten(), body, torch.nn.Linear(4, 2))",
    )

    def save(scale):
        safetensors.torch.save_file({"weight": scale * torch.eye(4)}, "body.safetensors")

    save(1)
    assert_edit_is_noticed(TINY | {"model": "net.py:net"}, lambda: save(2), "initial weights changed")


def stacked(activations):
    return nn.Sequential(nn.Flatten(), *(each() for each in activations), nn.Linear(4, 2))


def test_the_order_of_repeated_arguments():
    activations = [nn.Tanh, nn.ELU, nn.Tanh]
    scenario = TINY | {"model": functools.partial(stacked, activations)}
    assert_edit_is_noticed(scenario, lambda: activations.__setitem__(2, nn.ELU), "model.fingerprint")


def test_a_module_that_a_python_object_imports_inside_a_function():
    write("elsewhere/far_weight.py", "WEIGHT = 0.5")
    sys.path.append(str(Path("elsewhere").resolve()))
    write_rule(inside="from far_weight import WEIGHT")
    scenario = TINY | {"aggregator": runpy.run_path("study/rule.py", run_name="notebook")["Rule"]}
    assert_edit_is_noticed(
        scenario, lambda: write("elsewhere/far_weight.py", "WEIGHT = 0.1"), "far_weight.py"
    )


def test_data_that_are_edited_in_the_middle_of_a_sweep_are_not_mixed_in():
    write("rows.py", ROWS)
    write("rows.txt", "1 2 3 4 5 6")
    edit = [lambda _: write("rows.txt", "1 2 3 4 5 9")]
    runs = dflsim.sweep(WITH_ROWS, "out", seeds=[0, 1], workers=0, callbacks=edit).runs
    assert list(runs["status"]) == ["complete", "failed"]
    assert "since the sweep started, the rows of data.dataset changed" in runs["error"][1]


def test_a_callback_that_keeps_state_does_not_make_a_sweep_forget_its_runs():
    def sweep():
        seen = []
        dflsim.sweep(TINY, "out", seeds=[0, 1], workers=0, callbacks=[lambda _: seen.append(1)])
        return len(seen)

    assert sweep() > 0
    assert sweep() == 0


class Unsorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)
        self.layer.bias.register_hook(self.halved)

    def halved(self, gradient):
        return gradient / 2

    def forward(self, rows):
        return self.layer(self.flat(rows))

    def flat(self, rows):
        return rows.flatten(1)


def test_a_built_module_keeps_its_hooks_in_copies():
    module = load_scenario(TINY | {"model": Unsorted()}).model.build(None)
    module(torch.zeros(1, 4)).sum().backward()
    assert np.array_equal(module.layer.bias.grad, [0.5, 0.5])


def test_a_built_module_is_the_same_in_a_worker():
    scenario = TINY | {"model": Unsorted()}
    runs = dflsim.sweep(scenario, "out", workers=1, device="cpu").runs
    assert list(runs["status"]) == ["complete"], list(runs["error"])
    assert runs["weights_hash"][0] == dflsim.run(scenario, device="cpu").summary["weights_hash"]
    assert dflsim.run(scenario, Path("out", runs["folder"][0]), device="cpu").summary["status"] == "complete"


def test_a_cluster_imports_its_copy_of_a_module_from_another_folder():
    write_rule("from far_weight import WEIGHT, __file__ as where; (HERE / 'where.txt').write_text(where)")
    write("elsewhere/far_weight.py", "WEIGHT = 0.5")
    own_path = list(sys.path)
    sys.path.append(str(Path("elsewhere").resolve()))
    scenario = load_scenario(WITH_RULE)
    job = Job(scenario, identity(scenario, "cpu", True), Path("out"), estimate(scenario, True), [])
    sent = job.packed(), pickle.dumps(cluster._inputs([job]))
    sys.path[:] = own_path
    Path("far").mkdir()
    worker = Worker({"TMPDIR": str(Path("far").resolve())})
    try:
        outcome = worker.call("dflsim.sweeps.cluster:run_from_copies", *sent)
    finally:
        worker.close()
    assert outcome.error == ""
    assert Path(next(Path("far").rglob("where.txt")).read_text()).is_relative_to(Path("far").resolve())
    stored = json.loads(outcome.files["identity.json"])
    assert differences(stored, job.identity) == []
    write("elsewhere/far_weight.py", "WEIGHT = 0.1")
    sys.path.append(str(Path("elsewhere").resolve()))
    assert differences(stored, identity_of(WITH_RULE)) != []


@pytest.mark.parametrize(
    ("top", "inside", "file", "text"),
    [
        ("", f"WEIGHT = {READ}", "study/weight.txt", "{}"),
        (f"weight = functools.cache(lambda: {READ})", "WEIGHT = weight()", "study/weight.txt", "{}"),
        ("", f"{EXTEND}; from far_weight import WEIGHT", "elsewhere/far_weight.py", "WEIGHT = {}"),
    ],
)
def test_a_file_that_a_plugin_first_reads_in_the_run(top, inside, file, text):
    write_rule(top, inside)
    write(file, text.format(0.5))
    dflsim.run(WITH_RULE)
    write(file, text.format(0.4))
    assert_edit_is_noticed(
        WITH_RULE, lambda: write(file, text.format(0.1)), f"{Path(file).name}, which the code"
    )


def test_what_a_plugin_writes_is_no_input():
    write_rule("WEIGHT = 0.5", "open('log.txt', 'a').close(); pathlib.Path('log.txt').read_text()")
    first = dflsim.run(WITH_RULE, "out").summary
    write("log.txt", "more")
    assert dflsim.run(WITH_RULE, "out").summary["wall_seconds"] == first["wall_seconds"]


def test_a_copied_study_is_checked_against_its_own_files():
    write_rule(inside=f"WEIGHT = {READ}")
    write("study/weight.txt", "0.5")
    first = dflsim.run(WITH_RULE, "study/out").summary
    shutil.copytree("study", "copy")
    copied = TINY | {"aggregator": "copy/rule.py:Rule"}
    assert dflsim.run(copied, "copy/out").summary["wall_seconds"] == first["wall_seconds"]
    write("copy/weight.txt", "0.1")
    with pytest.raises(dflsim.InputError, match=r"weight\.txt"):
        dflsim.run(copied, "copy/out")


@pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")
def test_a_sweep_never_mixes_two_versions_of_a_file_that_its_plugin_reads():
    write_rule(inside=f"WEIGHT = {READ}")
    write("study/weight.txt", "0.5")

    def sweep(seeds):
        return dflsim.sweep(WITH_RULE, "out", seeds=seeds, workers=0).runs

    before = sweep([0])
    write("study/weight.txt", "0.1")
    after = sweep([0, 1])
    assert list(after["status"]) == ["complete"] * 2
    assert (
        after["weights_hash"][0] == dflsim.run(WITH_RULE).summary["weights_hash"] != before["weights_hash"][0]
    )
    write("study/weight.txt", "0.5")
    assert sweep([0])["folder"][0] == before["folder"][0]


def test_a_file_that_is_edited_in_the_middle_of_a_sweep_fails_the_runs_after_it():
    write_rule(inside=f"WEIGHT = {READ}")
    write("study/weight.txt", "0.5")

    def edit(snapshot):
        if snapshot.time == TINY["duration"]:
            write("study/weight.txt", "0.1")

    runs = dflsim.sweep(WITH_RULE, "out", seeds=[0, 1], workers=0, callbacks=[edit]).runs
    assert runs["status"][1] == "failed"
    assert "weight.txt, which its code reads, was edited" in runs["error"][1]


@pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")
def test_the_run_that_downloads_records_what_it_got(monkeypatch):
    mnist = type(load_scenario(WITH_ROOT).data.dataset)
    load = mnist.load

    def downloading(self, *arguments):
        if not Path("data/MNIST").exists():
            write_mnist(100)
        return load(self, *arguments)

    monkeypatch.setattr(mnist, "load", downloading)
    assert identity_of(WITH_ROOT)["data"] is None
    assert_edit_is_noticed(WITH_ROOT, lambda: write_mnist(200), "rows of data.dataset changed")


def test_planning_a_sweep_does_not_call_a_data_function_for_each_cell():
    write("rows.py", ROWS)
    write("rows.txt", "1 2 3 4 5 6")
    dflsim.sweep(WITH_ROWS, "out", seeds=list(range(4)), workers=0)
    calls = load_plugin("rows.py:calls", Path()).target
    assert len(calls) <= 2 + 4
    calls.clear()
    dflsim.sweep(WITH_ROWS, "out", seeds=list(range(4)), workers=0)
    assert len(calls) <= 2
