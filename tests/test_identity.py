"""A stored run stays the same run across releases, unless a setting or a fix says otherwise."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import dflsim
from dflsim.runner import finding
from dflsim.runner.finding import RunFolders
from dflsim.scenario.fixes import FIXES, Fix
from dflsim.scenario.identity import differences, digest, identity
from dflsim.scenario.loading import load_scenario

STORED = Path(__file__).parent / "stored_runs"
STARTED_WITH = yaml.safe_load((STORED / "format_1_unfinished/scenarios.yaml").read_text())
TINY = {"duration": 2, "topology": {"nodes": 3, "degree": 2}, "data": {"dataset": "quadratic"}}


def identity_of(source, *overrides):
    return identity(load_scenario(source, overrides), "cpu", True)


def stored_by_first_release(name):
    return json.loads((STORED / "format_1_unfinished" / name / "identity.json").read_text())


def started_with(name, **more):
    with_server = name in STARTED_WITH["server"]
    own = (
        STARTED_WITH["rounds"] | STARTED_WITH["server"][name] if with_server else STARTED_WITH["gossip"][name]
    )
    overrides = [f"{key}={json.dumps(value)}" for key, value in (own | more).items()]
    return identity_of(STARTED_WITH["common"], *overrides)


def without(current, *keys):
    """What a release that lacked these keys would have stored."""
    stored = json.loads(json.dumps(current))
    for key in keys:
        section, _, name = key.rpartition(".")
        del (stored["scenario"][section] if section else stored["scenario"])[name]
    return stored


def store(folder, stored):
    folder.mkdir()
    (folder / "identity.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("name", [*STARTED_WITH["gossip"], "cser", "scaffold", "scafcom"])
def test_a_run_of_the_first_release_is_the_same_run(name):
    assert differences(stored_by_first_release(name), started_with(name)) == []
    assert differences(stored_by_first_release(name), started_with(name, seed=1)) == [
        "seed was 0 and is now 1"
    ]


@pytest.mark.parametrize(("server", "same", "other"), [({}, "equal", "samples"), (None, "samples", "equal")])
def test_fedavg_of_the_first_release_weighed_a_servers_clients_equally(server, same, other):
    current = identity_of({"server": server, "aggregator": "fedavg"})
    settings = current["scenario"]["aggregator"]
    settings["weighting"] = same
    stored = without(current, "aggregator.weighting")
    assert differences(stored, current) == []
    settings["weighting"] = other
    assert differences(stored, current) == [f"aggregator.weighting was {same} and is now {other}"]


def test_a_sweep_of_the_first_release_keeps_its_runs(tmp_path):
    copy = shutil.copytree(STORED / "format_1_sweep", tmp_path / "copy")
    folders = RunFolders(copy / "study/runs", 16)
    source = yaml.safe_load((copy / "study.yaml").read_text())
    del source["sweep"]
    found = {
        folders.folder_for("seed0", identity_of(source, f"aggregator={kind}", f"train.lr={lr}"))
        for kind in ("dflaa", "swift")
        for lr in (0.01, 0.1)
    }
    assert len(found) == 4
    assert found > set((copy / "study/runs").iterdir())


@pytest.mark.parametrize("key", ["link.tries", "link", "attack", "nodes.churn", "train.betas", "ties"])
def test_a_key_that_a_later_release_adds_counts_only_away_from_its_default(key):
    stored = without(identity_of({}), key)
    spelled_out = identity_of({})["scenario"]
    assert differences(stored, identity_of({})) == differences(stored, identity_of(spelled_out)) == []
    away = {
        "link.tries": "link.tries=2",
        "link": "link.latency=1",
        "attack": "attack=sign_flip",
        "nodes.churn": "nodes.churn={kind: random, up: 5, down: 1}",
        "train.betas": "train.betas=[0.5, 0.5]",
        "ties": "ties=together",
    }
    (change,) = differences(stored, identity_of({}, away[key]))
    assert change.startswith(f"{key} was not set and is now")


def test_a_changed_default_is_noticed():
    stored = identity_of({})
    stored["scenario"]["link"]["tries"] = 3
    assert differences(stored, identity_of({})) == ["link.tries was 3 and is now 1"]


def test_a_key_that_is_gone_is_noticed():
    stored = identity_of({})
    stored["scenario"]["link"]["old"] = None
    assert differences(stored, identity_of({})) == ["link.old was null and is now not set"]


def test_a_run_from_before_a_fix_opens_but_is_another_run(tmp_path, monkeypatch):
    for seed in (0, 1):
        dflsim.run(TINY | {"seed": seed}, tmp_path / str(seed))
    monkeypatch.setitem(FIXES, "odd", Fix("odd seeds are right", lambda scenario, train: scenario.seed == 1))
    assert dflsim.run(TINY, tmp_path / "0").summary == dflsim.load(tmp_path / "0").summary
    with pytest.raises(dflsim.InputError, match="made before this fix: odd seeds are right"):
        dflsim.run(TINY | {"seed": 1}, tmp_path / "1")
    assert dflsim.load(tmp_path / "1").summary["status"] == "complete"
    fixed = identity_of(TINY, "seed=1")
    monkeypatch.delitem(FIXES, "odd")
    assert "a later release" in differences(fixed, identity_of(TINY, "seed=1"))[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda stored: stored["plugins"].update(aggregator="0"), "the code of aggregator"),
        (lambda stored: stored["callbacks"].append("0"), "the callbacks"),
        (lambda stored: stored["scenario"]["data"].update(root="/data"), "the files under data.root"),
        (
            lambda stored: stored["scenario"]["model"].update(kind="python"),
            "the Python object given as model",
        ),
    ],
)
def test_what_the_first_release_could_not_vouch_for_is_named(change, named):
    stored = stored_by_first_release("swift")
    change(stored)
    assert differences(stored, started_with("swift"))[-1].endswith(f"to vouch for {named}")


def test_finding_runs_under_older_digests_takes_one_comparison_each(tmp_path, monkeypatch):
    runs = [identity_of({"aggregator": {"kind": "dflaa", "tau": tau}}) for tau in range(1, 31)]
    for index, each in enumerate(runs):
        store(tmp_path / f"a-{index}", without(each, "ties" if index % 2 else "link.tries"))
    store(tmp_path / "a-damaged", [])
    compared = []

    def counted(stored, current):
        compared.append(stored)
        return differences(stored, current)

    monkeypatch.setattr(finding, "differences", counted)
    folders = RunFolders(tmp_path, 8)
    assert [folders.folder_for("a", each).name for each in runs] == [f"a-{index}" for index in range(30)]
    assert len(list(filter(None, compared))) == 30
    assert not folders.folder_for("b", runs[0]).exists()
    assert not folders.folder_for("a", identity_of({"ties": "together", "aggregator": {"tau": 2}})).exists()


def test_a_name_that_another_run_has_is_passed_over(tmp_path):
    current = identity_of({})
    store(tmp_path / f"a-{digest(current)[:8]}", identity_of({"seed": 1}))
    free = RunFolders(tmp_path, 8).folder_for("a", current)
    store(free, current)
    assert RunFolders(tmp_path, 8).folder_for("a", current) == free
