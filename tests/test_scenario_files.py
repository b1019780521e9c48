"""Reading scenario files: YAML as people write it, overrides and `extends`."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dflsim import InputError, Scenario, ScenarioWarning
from dflsim.scenario.loading import dump_scenario, load_scenario, resolved
from dflsim.scenario.yaml_text import MAX_BYTES, parse_yaml, to_yaml

CLEAN = "seed: 3\nchannel:\n  loss: 0.3\ntrain:\n  lr: 0.001\naggregator:\n  kind: dflaa\n  ipw: false\n"
LINKS = "source,target\n0,1\n1,0\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def refusal(source, *overrides):
    with pytest.raises(InputError) as caught:
        load_scenario(source, overrides)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'0.001'"),
        CLEAN.replace("false", "no"),
        CLEAN.replace("false", "False"),
        CLEAN.replace("seed: 3", "seed: 03"),
        CLEAN.replace("\n", "\r\n"),
        f"---\n# A title\n\n{CLEAN}\n\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("  loss: 0.3", "  <<: {loss: 0.3}"),
    ],
)
def test_other_spellings_give_the_clean_result(text):
    assert load_scenario(write("other.yaml", text)) == load_scenario(write("clean.yaml", CLEAN))


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{name}: &{name} [{','.join([f'*{inner}'] * 9)}]\n"
    for inner, name in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("seed: 1\nchannel:\n  loss: 30", ["line 3", "channel.loss", "30% is 0.3"]),
        ("seed: 1\nchannel: {los: 0.3}", ["line 2", "channel.los", "did you mean 'loss'"]),
        ("Duration: 5", ["line 1", "did you mean 'duration'"]),
        ("aggregator: dfl-aa", ["line 1", "aggregator", "did you mean 'dflaa'"]),
        ("aggregator: {kind: swift, tau: 2}", ["aggregator.tau", "unknown key for swift"]),
        ("train: {optimizer: Adam}", ["train.optimizer", "did you mean 'adam'"]),
        ("seed: 1\nduration: 5\nseed: 2", ["line 3", "'seed' is repeated", "line 1"]),
        ("topology: {kind: file, path: gone.csv}", ["topology.path", "no such file", "gone.csv"]),
        ("topology: {kind: file}", ["topology.path", "required"]),
        ("nodes:\n  period: 0", ["line 2", "nodes.period", "above 0"]),
        ("train:\n  lr: true", ["line 2", "train.lr", "not true or false"]),
        ("model: {hidden: [true]}", ["model.hidden", "not true or false"]),
        ("train: {lr: .nan}", ["train.lr", "finite"]),
        ("train: {steps: 2.5}", ["train.steps", "2.5"]),
        ("train: {lr: 0,1}", ["point, not a comma"]),
        ("train: 3", ["train", "expected a mapping"]),
        ("aggregator: [dflaa, swift]", ["aggregator", "expected a name"]),
        ("train:\n\tlr: 0.1", ["line 2", "tab"]),
        ("seed: 1\ntrain: {lr: 0.1", ["not valid YAML", "line 2"]),
        ("seed:\xa01\nduration: 5", ["line 2", "non-breaking space"]),
        ("seed: 1\n---\nseed: 2", ["line 2", "single document"]),
        ("seed: !!python/name:os.getcwd ''", ["line 1", "not valid YAML"]),
        ("source,target\n0,1", ["a scenario is a mapping"]),
        ("extends: bad.yaml", ["leads back"]),
        ("seed: 1\nextends: quickstrat", ["line 2", "did you mean 'quickstart'"]),
        ("# caf\xe9".encode("latin-1"), ["not UTF-8"]),
        pytest.param(BOMB, ["aliases expand"], id="alias bomb"),
        ("a: &a [*a]", ["nested too deeply"]),
        pytest.param("a: " + "[" * 600, ["nested too deeply"], id="deep"),
        pytest.param("#" * (MAX_BYTES + 1), ["at most"], id="huge"),
    ],
)
def test_a_mistake_is_one_line_that_names_its_cause(text, parts):
    message = refusal(write("bad.yaml", text))
    assert message.startswith("bad.yaml")
    assert [part for part in parts if part not in message] == []


def test_a_missing_scenario_suggests_a_neighbour():
    write("study.yaml", "{}")
    assert "did you mean 'study.yaml'" in refusal("study.yml")


def test_an_empty_file_is_refused_and_an_empty_mapping_is_all_defaults():
    for text in ("", "# duration: 5\n"):
        with pytest.raises(InputError, match="the scenario is empty"):
            load_scenario(write("empty.yaml", text))
    assert load_scenario(write("empty.yaml", "{}")) == Scenario()


def test_a_bad_override_is_named():
    assert refusal({}, "channel.los=0.1").startswith("--set channel.los=0.1: channel.los")
    assert "key.path=value" in refusal({}, "channel.loss")
    assert "--set seed=[1" in refusal({}, "seed=[1")


@pytest.mark.parametrize("base", [{}, {"aggregator": "dflaa"}, {"aggregator": {"beta": 0.5}}, Scenario()])
def test_a_key_can_be_set_on_a_bare_or_default_component(base):
    assert load_scenario(base, ["aggregator.tau=3"]).aggregator.tau == 3


@pytest.mark.parametrize("change", ["topology=ring", "topology.kind=ring", "topology={kind: ring}"])
def test_a_new_kind_keeps_only_shared_keys(change):
    base = {"topology": {"kind": "erdos_renyi", "nodes": 7, "degree": 2}}
    assert load_scenario(base, [change]) == load_scenario({"topology": {"kind": "ring", "nodes": 7}})


def test_a_graph_file_brings_its_own_size():
    write("links.csv", LINKS)
    assert load_scenario("quickstart", ["topology=links.csv"]).topology.size() == (2, 2)


def test_a_bundled_name_beside_a_file_of_that_name_warns():
    write("quickstart.yaml", "{}")
    with pytest.warns(ScenarioWarning, match="write quickstart.yaml"):
        load_scenario("quickstart")


def test_naming_the_same_kind_keeps_its_keys_and_a_mapping_replaces_them():
    base = {"aggregator": {"kind": "dflaa", "tau": 2}}
    assert load_scenario(base, ["aggregator=dflaa"]).aggregator.tau == 2
    assert load_scenario(base, ["aggregator={kind: dflaa}"]) == load_scenario({})


def test_shorter_paths_and_kinds_apply_first():
    base = {"aggregator": "swift"}
    assert load_scenario(base, ["aggregator.tau=3", "aggregator=dflaa"]).aggregator.tau == 3
    assert load_scenario(base, ["aggregator.tau=3", "aggregator.kind=dflaa"]).aggregator.tau == 3


def test_overrides_leave_the_callers_data_alone():
    base = {"extends": "quickstart", "train": {"lr": 0.5}}
    assert load_scenario(base, {"train.lr": 0.25}).train.lr == 0.25
    assert base == {"extends": "quickstart", "train": {"lr": 0.5}}


def test_extends_merges_sections_and_replaces_distributions():
    write(
        "base.yaml",
        "train: {lr: 0.5, steps: 7}\nnodes: {period: {uniform: [1, 2]}}\n"
        "channel: {kind: gilbert_elliott, loss: 0.2, burst: 4}\naggregator: {kind: dflaa, tau: 2}",
    )
    child = (
        "extends: base.yaml\ntrain: {lr: 0.25}\nnodes: {period: {choice: [3]}}\n"
        "channel: bernoulli\naggregator: {beta: 0.5}\neval.every: 4"
    )
    assert load_scenario(write("child.yaml", child)) == load_scenario(
        {
            "train": {"lr": 0.25, "steps": 7},
            "nodes": {"period": {"choice": [3]}},
            "channel": {"loss": 0.2},
            "aggregator": {"tau": 2, "beta": 0.5},
            "eval": {"every": 4},
        }
    )


def test_an_error_names_the_file_that_holds_the_key():
    write("base.yaml", "seed: 1\ntrain: {lr: fast, steps: 1}")
    child = write("child.yaml", "extends: base.yaml\ntrain: {steps: 2}")
    assert "base.yaml, line 2: train.lr" in refusal(child)


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    for folder in ("common", "study", "."):
        write(f"{folder}/links.csv", LINKS)
    write("common/base.yaml", "topology: links.csv\ndata: {root: .}")
    inherited = load_scenario(write("study/a.yaml", "extends: ../common/base.yaml"))
    assert inherited.topology.path == tmp_path / "common/links.csv"
    assert inherited.data.root == tmp_path / "common"
    own = write("study/b.yaml", "extends: a.yaml\ntopology: {path: links.csv}")
    assert load_scenario(own).topology.path == tmp_path / "study/links.csv"
    assert load_scenario(own, ["topology.path=links.csv"]).topology.path == tmp_path / "links.csv"


@pytest.mark.parametrize(
    "text",
    [
        "topology: links.csv\ncompression: {kind: topk, feedback: ef}\ntrain: {lr: 1e-7}",
        "server: {clients: 5}",
        "topology: {kind: inline, links: [['007', 'no'], ['no', '=1+1']]}",
        "data: {dataset: quadratic}",
    ],
)
def test_a_resolved_scenario_loads_again_from_anywhere(text):
    write("study/links.csv", LINKS)
    scenario = load_scenario(write("study/a.yaml", text))
    assert resolved(load_scenario(write("elsewhere/a.yaml", dump_scenario(scenario)))) == resolved(scenario)
    assert resolved(load_scenario(scenario)) == resolved(scenario)


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("01e.-_:#=no '\"é~"),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1", min_size=1), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(PLAIN)
def test_yaml_reads_back_what_it_writes(value):
    assert parse_yaml(to_yaml({"key": value}), str, Path()) == {"key": value}
