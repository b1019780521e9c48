"""The commands, as a user sees them."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

import dflsim
import dflsim.report
from dflsim.cli import app
from dflsim.scenario import bundled
from dflsim.scenario.loading import load_scenario, resolved
from dflsim.scenario.reference import reference_page
from dflsim.scenario.yaml_text import read_yaml

TINY = "duration: 3\ntopology: {kind: ring, nodes: 3}\nmodel: linear\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(TINY)


def dflsim_says(*arguments, code=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dflsim", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "pandas", "pydantic"})


@pytest.mark.parametrize("name", dflsim.__all__)
def test_every_public_name_is_there(name):
    assert name in ("plots", "__version__") or callable(getattr(dflsim, name))
    assert hasattr(dflsim, name)


def test_run_writes_a_folder_named_for_its_identity_and_refuses_another_there():
    assert "accuracy" in dflsim_says("run", "tiny.yaml").stdout
    (folder,) = Path("runs").glob("tiny-*")
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert dflsim.load(folder).summary["status"] == "complete"
    refused = dflsim_says("run", "tiny.yaml", "--out", str(folder), "--set", "seed=4", code=2)
    assert "seed was 0 and is now 4" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "quickstrat"], "did you mean 'quickstart'"),
        (["run", "tiny.yaml", "--set", "aggregator='[/bold]'"], "unknown aggregator '[/bold]'"),
        (["run", "tiny.yaml", "--out", "tiny.yaml"], "tiny.yaml"),
        (["check", "tiny.yaml", "--set", "channel.los=1"], "did you mean 'loss'?\n"),
        (["check", "tiny.yaml", "--set", "topology.nodes=100000000"], "nodes"),
        (["sweep", "tiny.yaml", "--workers", "1", "--scheduler", "x"], "does not go with"),
        (["sweep", "tiny.yaml", "--scheduler", "tpc://127.0.0.1:1"], "unknown address scheme"),
        (["sweep", "tiny.yaml", "--time-limit", "0"], "seconds above 0"),
        (["sweep", "tiny.yaml", "--time-limit", "5", "--workers", "0"], "needs a worker process"),
        (["topology", "gone.csv"], "gone.csv"),
        (["report", "gone"], "no such folder"),
        (["init", "quickstrat"], "did you mean 'quickstart'"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(arguments, cause):
    said = dflsim_says(*arguments, code=2).stderr
    assert said.count("\n") == 1
    assert cause in said


def test_check_prints_a_scenario_that_loads_and_warns_in_single_lines():
    Path("links.csv").write_text("source,target\n0,1\n")
    said = dflsim_says("check", "tiny.yaml", "--set", "topology={path: links.csv, nodes: 2}")
    Path("again.yaml").write_text(said.stdout)
    assert load_scenario("again.yaml").topology.path.name == "links.csv"
    assert "memory" in said.stdout
    assert "strongly connected" in said.stderr
    assert all(line.startswith("warning: ") for line in said.stderr.splitlines())


def test_sweep_lists_without_running_and_exits_1_when_a_run_fails(monkeypatch):
    monkeypatch.setattr(dflsim.report, "write_report", lambda folder: None, raising=False)
    Path("rule.py").write_text("import dflsim\nclass Bad(dflsim.WeightingRule):\n  def weigh(*_): 1 / 0")
    Path("s.yaml").write_text(TINY + "sweep:\n  axes: {m: {'[red]a': {}, b: {aggregator: 'rule.py:Bad'}}}")
    listed = dflsim_says("sweep", "s.yaml", "--list").stdout
    assert "[red]a" in listed
    assert listed.endswith("2 runs\n")
    assert not Path("runs").exists()
    said = dflsim_says("sweep", "s.yaml", "--workers", "0", code=1)
    assert "m=b, seed=0 failed: ZeroDivisionError" in said.stderr
    assert "running: m=[red]a, seed=0\n" in said.stderr
    assert list(dflsim.load("runs/s").runs["status"]) == ["complete", "failed"]


def test_running_a_sweep_file_once_says_so():
    with pytest.warns(dflsim.ScenarioWarning, match="has a sweep"):
        dflsim.run("tiny.yaml", overrides=["sweep.seeds=[1, 2]"], train=False)
    assert not Path("runs").exists()


@pytest.mark.parametrize("file", ["tiny.yaml", "ring.csv"])
def test_topology_describes_a_scenario_or_a_graph_file(file):
    Path("ring.csv").write_text("source,target\na,b\nb,c\nc,a\n")
    figures = json.loads(dflsim_says("topology", file, "--json").stdout)
    assert (figures["nodes"], figures["links"], figures["strongly_connected"]) == (3, 3, True)
    assert "spectral_gap" in dflsim_says("topology", file).stdout


def test_list_names_scenarios_and_kinds():
    assert {"quickstart", "dflaa,", "gilbert_elliott,"} <= set(dflsim_says("list").stdout.split())


def test_init_brings_the_named_files_along_and_overwrites_nothing(tmp_path, monkeypatch):
    files = {
        "topologies/pair.csv": "source,target\n0,1\n1,0\n",
        "scenarios/base.yaml": "topology: ../topologies/pair.csv  # kept\n",
        "scenarios/paper/loss.yaml": "extends: ../base.yaml\n",
    }
    for name, text in files.items():
        Path("bundle", name).parent.mkdir(parents=True, exist_ok=True)
        Path("bundle", name).write_text(text)
    monkeypatch.setattr(bundled, "ROOT", tmp_path / "bundle")
    dflsim_says("init", "paper/loss")
    assert load_scenario("paper-loss.yaml").topology.path == tmp_path / "pair.csv"
    assert Path("base.yaml").read_text() == "topology: pair.csv  # kept\n"
    Path("paper-loss.yaml").unlink()
    Path("pair.csv").write_text("mine")
    assert "pair.csv is already there" in dflsim_says("init", "paper/loss", code=2).stderr
    assert Path("pair.csv").read_text() == "mine"
    assert not Path("paper-loss.yaml").exists()


def test_the_json_schema_accepts_real_scenarios_and_flags_mistakes():
    schema = json.loads(dflsim_says("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in bundled.bundled_scenarios().values():
        validator.validate(read_yaml(path))
    validator.validate(resolved(load_scenario("tiny.yaml")))
    for mistake in ({"sed": 1}, {"aggregator": "swif"}, {"aggregator": {"kind": "swift", "tau": 1}}):
        assert not validator.is_valid(mistake)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[1] / "docs" / "reference.md"
    assert page.read_text(encoding="utf-8") == reference_page(), (
        "dflsim schema --markdown > docs/reference.md"
    )


def test_sigterm_leaves_a_checkpoint_even_in_a_scripts_background_job(tmp_path):
    command = [
        sys.executable,
        "-m",
        "dflsim",
        "run",
        "quickstart",
        "--set",
        "duration=1e5",
        "--out",
        tmp_path,
    ]
    process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    try:
        while process.poll() is None and not (tmp_path / "scenario.yaml").exists():
            time.sleep(0.05)
        time.sleep(0.5)
        process.terminate()
        assert process.wait(30) == 130
    finally:
        process.kill()
    assert (tmp_path / "checkpoint.safetensors").exists()
