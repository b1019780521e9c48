"""Running sweeps: in this process, in workers and on a Dask cluster."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psutil
import pytest

import dflsim
import dflsim.report
from dflsim.report.contents import contents
from dflsim.results.files import locked
from dflsim.runner import summary
from dflsim.scenario.loading import read_document
from dflsim.sweeps import dask_task
from dflsim.sweeps.plan import plan_sweep
from dflsim.sweeps.running import run_sweep
from dflsim.sweeps.worker import Worker, WorkerDied

TINY = {"duration": 3, "topology": {"kind": "ring", "nodes": 3}, "model": "linear", "channel": {"loss": 0.2}}
HASHES = ["events_hash", "weights_hash"]
RULE = """
import os, signal, dflsim

class Rule(dflsim.WeightingRule):
    then: str = "work"

    def weigh(self, inbox, node):
        if self.then == "raise":
            raise RuntimeError("on purpose")
        if self.then == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return [0.5] * len(inbox)
"""


@pytest.fixture(autouse=True)
def reports(tmp_path, monkeypatch):
    """Works in an empty folder, and notes the reports that are asked for instead of drawing them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    asked = []
    monkeypatch.setattr(dflsim.report, "write_report", asked.append, raising=False)
    return asked


def sweep_here(scenario=TINY, **options):
    return dflsim.sweep(scenario, "out", workers=0, **options)


def written_at(result):
    return [(result.folder / folder / "summary.json").stat().st_mtime_ns for folder in result.runs["folder"]]


def test_running_again_does_only_what_is_missing(reports):
    first = sweep_here(axes={"aggregator": ["swift"]})
    before = written_at(first)
    grown = sweep_here(axes={"aggregator": ["swift", "local"], "channel.loss": [0.2]}, seeds=[0, 1])
    assert list(grown.runs["status"]) == ["complete"] * 4
    assert written_at(grown)[:1] == before
    assert reports == [Path("out")] * 2
    pd.testing.assert_frame_equal(dflsim.load("out").runs, grown.runs)
    assert grown.run(3).summary["accuracy"] == grown.runs["accuracy"][3]


def test_another_callback_makes_other_runs():
    sweep_here()
    with pytest.warns(dflsim.ScenarioWarning, match="the callbacks.* changed"):
        result = sweep_here(callbacks=[lambda _: {"answer": 42}])
    assert set(result.run(0).metrics["answer"]) == {42}


def test_equal_cells_share_one_run():
    result = sweep_here(axes={"method": {"plain": {}, "same": {"channel.loss": 0.2}}}, train=False)
    assert list(result.runs["method"]) == ["plain", "same"]
    assert len(list(Path("out/runs").iterdir())) == 1


def test_an_edited_file_or_plugin_is_never_answered_from_the_old_runs():
    Path("links.csv").write_text("source,target\n0,1\n1,0\n")
    Path("rule.py").write_text(RULE)
    scenario = TINY | {"topology": "links.csv", "aggregator": "rule.py:Rule"}
    first = sweep_here(scenario).runs
    Path("rule.py").write_text(RULE.replace("0.5", "0.1"))
    with pytest.warns(dflsim.ScenarioWarning, match="the code of aggregator was edited"):
        second = sweep_here(scenario).runs
    Path("links.csv").write_text("source,target\n0,1\n1,2\n2,0\n")
    with pytest.warns(dflsim.ScenarioWarning, match="the file at topology.path was edited"):
        third = sweep_here(scenario).runs
    assert len({runs["weights_hash"][0] for runs in (first, second, third)}) == 3
    assert dflsim.load(Path("out", first["folder"][0])).summary["weights_hash"] == first["weights_hash"][0]


def test_select_marks_one_setting_for_each_method():
    axes = {"aggregator": ["swift", "local"], "train.lr": [1e-9, 0.01]}
    result = sweep_here(
        axes=axes, select={"over": ["train.lr"]}, overrides=["data.validation=0.2", "duration=20"]
    )
    assert result.tuned == ["train.lr"]
    assert list(result.runs.query("selected")["train.lr"]) == [0.01, 0.01]


def test_labels_stay_text_and_inside_the_folder(tmp_path):
    labels = ["<script>", "=1+1", "a_b&c", "../x", "007", "NA"]
    result = sweep_here(axes={"=name": {label: {} for label in labels}}, train=False)
    assert list(result.runs["=name"]) == result.axes["=name"] == labels
    assert not any(line.startswith("=") for line in Path("out/runs.csv").read_text().splitlines())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_that_is_in_use_or_holds_a_run_is_refused():
    Path("out").mkdir()
    with locked(Path("out")), pytest.raises(dflsim.InputError, match="out"):
        sweep_here()
    dflsim.run(TINY, "out", train=False)
    with pytest.raises(dflsim.InputError, match="but no sweep"):
        sweep_here()


def test_a_script_with_no_guard_sweeps_its_own_class_past_failures():
    Path("script.py").write_text(
        f"{RULE}\nresult = dflsim.sweep({TINY} | {{'aggregator': Rule()}}, 'out', workers=2,"
        " axes={'aggregator.then': ['die', 'raise', 'work']})"
        f"\nalone = dflsim.run({TINY} | {{'aggregator': Rule()}})"
    )
    names = runpy.run_path("script.py", run_name="__main__")
    runs = names["result"].runs
    assert list(runs["status"]) == ["failed", "failed", "complete"]
    assert "SIGKILL" in runs["error"][0]
    assert "RuntimeError: on purpose" in runs["error"][1]
    assert "Traceback" in Path("out", f"{runs['folder'][1]}.error.txt").read_text()
    assert list(runs.loc[2, HASHES]) == [names["alone"].summary[key] for key in HASHES]


def test_a_sweep_that_spans_library_versions_says_so(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(summary.VERSIONS, "numpy", "1.0")
        assert sweep_here(train=False).caveats() == []
    said = f"different library versions: 1 with numpy 1.0; 2 with numpy {summary.VERSIONS['numpy']}"
    with pytest.warns(dflsim.ScenarioWarning, match="different library versions"):
        result = sweep_here(train=False, seeds=[0, 1, 2])
    assert ["numpy 1.0" in text for text in pd.read_csv("out/runs.csv")["versions"]] == [True, False, False]
    assert any(said in line for line in contents(result).warnings)


@pytest.mark.filterwarnings("ignore:the graph is not")
def test_the_runs_warnings_are_shown_on_loading_a_sweep_and_in_its_report():
    sweep_here(TINY | {"topology": {"kind": "inline", "links": [[0, 1]]}}, train=False, seeds=[0, 1])
    with pytest.warns(dflsim.ScenarioWarning, match="not strongly connected"):
        result = dflsim.load("out")
    assert contents(result).warnings[0].startswith("Warning from 2 of the runs: the graph is not strongly")


def test_the_table_is_current_while_a_sweep_runs_and_after_it_is_killed():
    def copy_the_sweep(snapshot):
        if snapshot.time == 0:
            shutil.copytree("out", f"copy-{len(list(Path().glob('copy-*')))}")
            assert "running" in set(dflsim.load("out").runs["status"])

    assert set(sweep_here(seeds=[0, 1, 2], train=False, callbacks=[copy_the_sweep]).runs["status"]) == {
        "complete"
    }
    assert list(pd.read_csv("copy-1/runs.csv")["status"]) == ["complete", "running", "pending"]
    assert list(dflsim.load("copy-1").runs["status"]) == ["complete", "pending", "pending"]


def test_a_run_past_the_time_limit_fails():
    result = dflsim.sweep(TINY | {"duration": 1e5}, "out", workers=1, time_limit=0.5)
    assert list(result.runs.loc[0, ["status", "error"]]) == ["failed", "it passed the time limit of 0.5 s"]


def test_a_call_that_hangs_past_its_time_limit_is_killed():
    worker = Worker(os.environ)
    with pytest.raises(WorkerDied, match=r"time limit of 0\.1 s"):
        worker.call("time:sleep", 600, seconds=0.1, grace=0.1)
    assert worker.call("math:sqrt", 4, seconds=600) == 2
    worker.close()


def test_dask_threads_take_different_gpus_and_leave_dasks_malloc_setting_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(dask_task, "_gpus", lambda: ["4", "6"])

    def environment():
        worker = dask_task.child(on_gpu=True, scratch=str(tmp_path))
        found = [
            worker.call("os:getenv", name) for name in ("CUDA_VISIBLE_DEVICES", "MALLOC_TRIM_THRESHOLD_")
        ]
        worker.close()
        return found

    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)]
        found = [thread.submit(environment).result() for thread in threads]
    assert found == [["4", None], ["6", None], ["4", None]]


INTERRUPTER = """
import os, pathlib, signal, time, dflsim

class Rule(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        if pathlib.Path("armed").exists():
            pathlib.Path("armed").rename(f"pid-{os.getpid()}")
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(1)
        return [0.5] * len(inbox)
"""


def test_ctrl_c_stops_the_workers_and_the_sweep_resumes_to_the_same_hashes():
    Path("rule.py").write_text(INTERRUPTER)
    Path("armed").touch()
    scenario = TINY | {"aggregator": "rule.py:Rule"}
    with pytest.raises(KeyboardInterrupt):
        dflsim.sweep(scenario, "out", seeds=[0, 1], workers=1)
    assert not psutil.pid_exists(int(next(Path().glob("pid-*")).name[4:]))
    assert dflsim.load("out").runs["status"][1] == "pending"
    resumed, alone = sweep_here(scenario, seeds=[0, 1]), dflsim.run(scenario)
    assert list(resumed.runs.loc[0, HASHES]) == [alone.summary[key] for key in HASHES]


def test_a_busy_worker_ends_when_its_parent_is_killed():
    code = (
        "import os\nfrom dflsim.sweeps.worker import Worker\nworker = Worker(os.environ)\n"
        "print(worker.call('os:getpid'), flush=True)\nworker.call('time:sleep', 600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: has_ended(child))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("gave up waiting")


@pytest.fixture
def scheduler(tmp_path_factory):
    """The address of a scheduler with two workers, each a process in a folder of its own."""
    distributed = pytest.importorskip("distributed")
    home = tmp_path_factory.mktemp("cluster")
    file = home / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", str(file)]
            process = subprocess.Popen(command, cwd=home, env=os.environ | {"TMPDIR": str(home)})
            stack.enter_context(process)
            stack.callback(process.kill)

        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(file.read_text())["address"]


WAITING = """
import time, dflsim

class Rule(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        time.sleep(600)
"""


def test_a_sweep_shows_what_a_cluster_runs_and_says_when_its_workers_have_gone(scheduler):
    distributed = pytest.importorskip("distributed")
    Path("waiting.py").write_text(WAITING)
    plan = plan_sweep(read_document(TINY | {"aggregator": "waiting.py:Rule"}), train=False)
    with distributed.Client(scheduler, set_as_default=False) as client, warnings.catch_warnings():
        warnings.filterwarnings("error", "the Dask scheduler has no workers")

        def dismiss_the_workers(done, total, running):
            if running == ["seed=0"]:
                for pid in client.run(os.getpid).values():
                    psutil.Process(pid).kill()

        with pytest.raises(dflsim.ScenarioWarning, match="has no workers"):
            run_sweep(plan, Path("out"), train=False, scheduler=client, progress=dismiss_the_workers)
    assert list(dflsim.load("out").runs["status"]) == ["pending"]


AWAY_FROM_HOME = """
import dflsim
from dflsim.components import InputFile
from own_weight import WEIGHT, __file__ as helper

class Rule(dflsim.WeightingRule):
    notes: InputFile

    def weigh(self, inbox, node):
        assert not any(str(path).startswith({home!r}) for path in (__file__, helper, self.notes))
        return [WEIGHT] * len(inbox)
"""


def test_a_cluster_gets_its_inputs_and_returns_its_results_over_the_network(scheduler, tmp_path):
    Path("rule.py").write_text(AWAY_FROM_HOME.format(home=str(tmp_path)))
    Path("own_weight.py").write_text("WEIGHT = 0.5")
    Path("fragile.py").write_text(RULE)
    Path("links.csv").write_text("source,target\n0,1\n1,0\n")
    scenario = TINY | {"topology": "links.csv"}
    rules = [
        {"kind": "rule.py:Rule", "notes": "links.csv"},
        "fragile:Rule",
        {"kind": "fragile:Rule", "then": "die"},
    ]
    result = dflsim.sweep(scenario, "out", axes={"aggregator": rules}, scheduler=scheduler, device="cpu")
    assert list(result.runs["status"]) == ["complete", "complete", "failed"], list(result.runs["error"])
    assert "SIGKILL" in result.runs["error"][2]
    folder = Path("out", result.runs["folder"][1])
    alone = dflsim.run(folder / "scenario.yaml", device="cpu")
    assert [list(result.runs.loc[row, HASHES]) for row in (0, 1)] == [
        [alone.summary[key] for key in HASHES]
    ] * 2
    assert result.run(0).scenario["topology"]["path"] == str(tmp_path / "links.csv")
