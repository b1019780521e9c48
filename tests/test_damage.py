"""Nothing is lost: warnings stay with a run, damage is noticed and made good, and users' files are kept."""

import json
import os
import re
import shutil
import signal
import warnings
from pathlib import Path

import pandas as pd
import pytest
from small_runs import PAIR, SMALL, assert_same, run, simulate

import dflsim
from dflsim.report import plot_run, write_report
from dflsim.report.page import Contents, Item, write_page
from dflsim.results.run import LOADED_FILES, TABLES
from dflsim.runner import summary
from dflsim.runner.running import run_scenario
from dflsim.scenario.loading import load_scenario

pytestmark = pytest.mark.usefixtures("tables_only")

STORED = Path(__file__).parent / "stored_runs"
UNFINISHED = sorted(path.parent for path in STORED.glob("format_1_unfinished/*/summary.json"))
BRIEF = SMALL | {"topology": {"nodes": 3}, "channel": {"loss": 0.3}, "duration": 3, "eval": {"every": 1}}


@pytest.fixture
def tables_only(monkeypatch):
    """Figures are made but not rendered, which is the slow part."""
    monkeypatch.setattr("dflsim.report.page.rendered", lambda figure, ending: ending.encode())


def cut_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def zero_some_bytes(path):
    data = path.read_bytes()
    path.write_bytes(data[:40] + bytes(8) + data[48:])


def text_of(page):
    return " ".join(page.read_text("utf-8").split())


def test_warnings_are_stored_even_if_silenced_and_shown_on_loading_and_in_the_report(tmp_path):
    scenario = {"topology": PAIR, "duration": 3, "model": "linear"}
    (message,) = simulate(scenario, tmp_path).warnings
    assert "not strongly connected" in message
    with pytest.warns(dflsim.ScenarioWarning, match="not strongly connected"):
        assert dflsim.load(tmp_path).warnings == [message]
    with pytest.warns(dflsim.ScenarioWarning, match="not strongly connected"):
        dflsim.run(scenario, tmp_path, train=False, device="cpu")
    assert f"Warning: {message}" in text_of(write_report(tmp_path))


def test_storing_warnings_leaves_the_callers_filters_in_charge():
    def grumble(_):
        warnings.warn("my own", stacklevel=1)

    with pytest.warns(UserWarning, match="my own") as shown:
        assert dflsim.run(BRIEF, train=False, callbacks=[grumble]).warnings == ["my own"]
    assert len(shown) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(dflsim.ScenarioWarning):
            dflsim.run({"topology": PAIR}, train=False)


def test_a_resumed_run_keeps_its_warnings_names_a_change_of_versions_and_withdraws_its_report(
    tmp_path, monkeypatch
):
    def interrupt(share):
        warnings.warn("early on", dflsim.ScenarioWarning, stacklevel=1)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setitem(summary.VERSIONS, "torch", "1.0")
        with pytest.warns(dflsim.ScenarioWarning, match="early on"), pytest.raises(KeyboardInterrupt):
            run_scenario(load_scenario(BRIEF), tmp_path, device="cpu", progress=interrupt)
    assert "Status: interrupted" in text_of(write_report(tmp_path))
    assert run(BRIEF, tmp_path).warnings == [
        "early on",
        "a run that began under torch 1.0 was resumed under other versions",
    ]
    assert "out of date" in text_of(tmp_path / "report.html")


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    scenario = BRIEF | {"record": {"trace": True, "models": True}}
    return scenario, run(scenario, tmp_path_factory.mktemp("sound"))


@pytest.mark.parametrize("harm", [cut_last_line, zero_some_bytes, Path.unlink])
@pytest.mark.parametrize("name", [*LOADED_FILES, "summary.json"])
def test_damage_to_any_loaded_file_is_noticed(sound, tmp_path, name, harm):
    folder = shutil.copytree(sound[1].folder, tmp_path / "run")
    harm(folder / name)
    with pytest.raises(dflsim.InputError, match=name):
        dflsim.load(folder)


@pytest.mark.parametrize("name", ["links.csv", "summary.json", "trace.parquet", "models.safetensors"])
def test_a_damaged_run_is_made_again_and_the_damaged_file_is_kept(sound, tmp_path, name):
    folder = shutil.copytree(sound[1].folder, tmp_path / "run")
    zero_some_bytes(folder / name)
    damaged = (folder / name).read_bytes()
    if name == "trace.parquet":
        with pytest.raises(dflsim.InputError, match=name):
            _ = dflsim.load(folder).trace
    with pytest.warns(dflsim.ScenarioWarning, match=f"{name}.*made again"):
        dflsim.run(sound[0], folder, device="cpu")
    assert_same(dflsim.load(folder), sound[1])
    assert (folder / f"{name}.damaged-1").read_bytes() == damaged != (folder / name).read_bytes()


@pytest.mark.parametrize("stored", [STORED / "format_1", *UNFINISHED], ids=lambda path: path.name)
def test_a_run_of_format_1_opens_whole_and_reports(stored, tmp_path):
    result = dflsim.load(shutil.copytree(stored, tmp_path / "run"))
    assert result.summary == json.loads((stored / "summary.json").read_text()) | {"format": 2}
    for name in TABLES:
        assert len(getattr(result, name)) == len(pd.read_csv(stored / f"{name}.csv"))
    assert "Status: interrupted" in text_of(write_report(result.folder))


@pytest.mark.parametrize("name", LOADED_FILES)
@pytest.mark.parametrize("stored", ["adam_with_latency", "fedavg"])
def test_a_cut_file_of_format_1_is_noticed(stored, name, tmp_path):
    folder = shutil.copytree(STORED / "format_1_unfinished" / stored, tmp_path / "run")
    cut_last_line(folder / name)
    with pytest.raises(dflsim.InputError, match=f"{name}: is missing or cut short"):
        dflsim.load(folder)


def test_a_sweep_of_format_1_opens_and_reports_its_unfinished_choice(tmp_path):
    folder = shutil.copytree(STORED / "format_1_sweep" / "study", tmp_path / "study")
    with pytest.warns(dflsim.ScenarioWarning, match="train.lr is provisional"):
        runs = dflsim.load(folder).runs
    stored = pd.read_csv(folder / "runs.csv")
    for column in ("status", "selected", "train.lr", "accuracy", "val_loss"):
        pd.testing.assert_series_equal(runs[column], stored[column], check_dtype=False)
    assert list(runs["provisional"]) == [False, False, True, True]
    assert runs["versions"][0].startswith("dflsim 0.1.0")
    assert "The choice of train.lr is provisional" in text_of(write_report(folder))


def sweep(folder, **options):
    return dflsim.sweep(BRIEF, folder, **{"seeds": [0, 1], "workers": 0, "train": False} | options)


@pytest.mark.parametrize(
    "harm",
    [
        shutil.rmtree,
        lambda folder: cut_last_line(folder / "metrics.csv"),
        lambda folder: zero_some_bytes(folder / "summary.json"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*made again")
def test_one_damaged_run_stops_neither_the_report_nor_the_sweep(tmp_path, harm):
    before = sweep(tmp_path).runs
    harm(tmp_path / before["folder"][0])
    with pytest.warns(dflsim.ScenarioWarning, match="1 of 2 runs are damaged"):
        assert list(dflsim.load(tmp_path).runs["status"]) == ["damaged", "complete"]
    assert "1 complete" in text_of(write_report(tmp_path))
    after = sweep(tmp_path).runs
    pd.testing.assert_frame_equal(after.drop(columns="wall_seconds"), before.drop(columns="wall_seconds"))
    assert list(after["wall_seconds"] == before["wall_seconds"]) == [False, True]


@pytest.mark.parametrize("name", ["runs.csv", "sweep.json", "identity.json"])
@pytest.mark.parametrize("harm", [cut_last_line, Path.unlink])
def test_a_sweep_mends_its_own_records(tmp_path, monkeypatch, name, harm):
    monkeypatch.setattr(dflsim.report, "write_report", lambda folder: None)
    before = sweep(tmp_path).runs
    harm(next(tmp_path.rglob(name)))
    if name != "identity.json":
        with pytest.raises(dflsim.InputError):
            dflsim.load(tmp_path)
    with pytest.warns(dflsim.ScenarioWarning, match=name):
        after = sweep(tmp_path).runs
    assert after[["status", "events_hash"]].equals(before[["status", "events_hash"]])


@pytest.mark.parametrize("text", ["{}", "[1]", "mine"])
def test_a_users_own_sweep_json_is_kept(tmp_path, text):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(dflsim.InputError, match="but no sweep"):
        sweep(tmp_path)
    assert (tmp_path / "sweep.json").read_text() == text


def test_an_interrupted_sweep_leaves_no_report_that_calls_it_complete(tmp_path):
    def stop(_):
        if (tmp_path / "stop").exists():
            raise KeyboardInterrupt

    sweep(tmp_path, seeds=[0], callbacks=[stop])
    assert "Runs: 1 complete." in text_of(tmp_path / "report.html")
    (tmp_path / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, callbacks=[stop])
    assert "out of date" in text_of(tmp_path / "report.html")
    assert "1 complete" not in text_of(tmp_path / "report.html")
    assert "1 of 2 runs did not complete" in text_of(write_report(tmp_path))


def test_a_users_plot_is_kept_and_our_own_is_renewed(sound, tmp_path):
    (tmp_path / "plot.png").write_text("mine")
    for _ in range(2):
        with pytest.warns(dflsim.ScenarioWarning, match="so it is kept"):
            assert plot_run(sound[1], tmp_path) == tmp_path / "plot-2.png"
    assert (tmp_path / "plot.png").read_text() == "mine"


def write_tables(folder, *names):
    items = [Item(name, name, "", lambda: pd.DataFrame({"a": [len(names)]})) for name in names]
    return write_page(folder, Contents([], [], {"Tables": items}))


def test_a_report_neither_replaces_nor_removes_a_users_files(tmp_path):
    write_tables(tmp_path, "means", "paired", "old")
    mine = ["report.html", "report/means.pdf", "report/paired.tex", "report/means.csv", "report/new.tex"]
    for name in mine:
        (tmp_path / name).write_text("mine")
    with pytest.warns(dflsim.ScenarioWarning, match="so it is kept"):
        page = write_tables(tmp_path, "means", "new")
    assert {(tmp_path / name).read_text() for name in mine} == {"mine"}
    ours = {"report/means-2.csv", "report/means.tex", "report/new.csv", "report/new-2.tex"}
    assert {f"report/{name}" for name in re.findall(r'download="([^"]+)"', text_of(page))} == ours
    present = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("[!.]*.*")}
    assert present == {*mine, *ours, "report-2.html"}


def test_a_report_of_format_1_is_renewed(tmp_path):
    (tmp_path / "report").mkdir()
    links = "".join(
        f'<a href="report/{name}">x</a>' for name in ("means.csv", "means.tex", "old.pdf", "edited.tex")
    )
    (tmp_path / "report.html").write_text(f"<title>study: dflsim report</title>{links}")
    for name in ("means.csv", "means.tex", "old.pdf", "means.pdf", "edited.tex"):
        (tmp_path / "report" / name).write_text("earlier")
    os.utime(tmp_path / "report/edited.tex", (0, (tmp_path / "report.html").stat().st_mtime + 3600))
    assert write_tables(tmp_path, "means") == tmp_path / "report.html"
    files = {path.name: path.read_text() == "earlier" for path in tmp_path.glob("report/[!.]*")}
    assert files == {"means.csv": False, "means.tex": False, "means.pdf": True, "edited.tex": True}
