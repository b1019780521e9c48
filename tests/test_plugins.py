"""Users' code and objects in scenarios, and their part in a run's identity."""

import json
import shutil
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

from dflsim import InputError, Scenario, WeightingRule
from dflsim.config.fingerprints import fingerprint
from dflsim.network.channels import Bernoulli
from dflsim.scenario.identity import differences, digest, identity
from dflsim.scenario.loading import dump_scenario, load_scenario

RULE = """
import dflsim
{imports}

class Power(dflsim.WeightingRule):
    power: float = 1.0

    def weigh(self, inbox, node):
        return [{weight}]
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_rule(name, weight, imports=""):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(RULE.format(weight=weight, imports=imports))


def identity_of(source, *overrides):
    return identity(load_scenario(source, overrides), "cpu", True)


@pytest.mark.parametrize("kind", ["own_rules/power.py:Power", "own_rules.power:Power"])
def test_an_edit_is_loaded_and_changes_identity(kind):
    write_rule("own_rules/power.py", 1)
    assert load_scenario({"aggregator": kind}).aggregator.weigh([], None) == [1]
    before = identity_of({"aggregator": kind})
    assert identity_of({"aggregator": kind}) == before
    write_rule("own_rules/power.py", 2)
    assert load_scenario({"aggregator": kind}).aggregator.weigh([], None) == [2]
    assert differences(before, identity_of({"aggregator": kind})) == ["the code of aggregator was edited"]


def test_an_edit_to_a_module_that_the_plugin_imports_counts():
    write_rule("rule.py", "WEIGHT", "from own_constants import WEIGHT")
    Path("own_constants.py").write_text("WEIGHT = 1")
    scenario = load_scenario({"aggregator": "rule.py:Power"})
    before = identity(scenario, "cpu", True)
    Path("own_constants.py").write_text("WEIGHT = 2")
    assert load_scenario(scenario).aggregator.weigh([], None) == [2]
    assert digest(identity_of(scenario)) != digest(before)


def test_a_plugin_is_found_from_its_scenario_and_from_the_resolved_one():
    write_rule("study/rule.py", 1)
    Path("study/a.yaml").write_text("aggregator: rule.py:Power")
    scenario = load_scenario("study/a.yaml", ["aggregator.power=2"])
    Path("resolved.yaml").write_text(dump_scenario(scenario))
    assert scenario.aggregator.power == 2
    assert load_scenario("resolved.yaml") == scenario


def test_a_function_can_be_a_model_or_a_data_set():
    Path("parts.py").write_text(
        "import torch\ndef net(width=1): return torch.nn.Linear(width, 2)\n"
        "def rows(n): return (torch.eye(n), torch.arange(n)) * 2"
    )
    source = {"model": "parts.py:net", "data": {"dataset": {"kind": "parts.py:rows", "n": 3}}}
    scenario = load_scenario(source, ["model.width=5"])
    assert scenario.model.build(None).in_features == 5
    Path("resolved.yaml").write_text(dump_scenario(scenario))
    assert identity_of("resolved.yaml") == identity_of(scenario)
    assert identity_of(scenario)["plugins"].keys() == {"model", "data.dataset"}


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("", "gone.py:Rule", "no such file"),
        ("", "gone.away:Rule", "no module named 'gone.away'"),
        ("class Rule: ...", "rule.py:Rul", "has no 'Rul'; .*Rule"),
        ("class Rule: ...", "rule.py:Rule", "not a subclass of dflsim.Aggregator"),
        ("\nclass Rule(", "rule.py:Rule", "rule.py, line 2"),
        ("\n\n1 / 0", "rule.py:Rule", "rule.py, line 3: ZeroDivisionError"),
        ("", "__main__:Rule", "a script, a notebook or a function"),
    ],
)
def test_a_broken_plugin_is_explained(code, kind, message):
    Path("rule.py").write_text(code)
    with pytest.raises(InputError, match=message):
        load_scenario({"aggregator": kind})


def rule_class(weight):
    class Constant(WeightingRule):
        power: float = 1.0

        def weigh(self, inbox, node):
            return [weight] * len(inbox)

    return Constant


def test_instances_and_classes_get_a_kind_and_take_overrides():
    rule = rule_class(1)
    assert Bernoulli(loss=0.1).kind == "bernoulli"
    assert rule().kind.endswith("Constant")
    sources = [{"aggregator": rule}, {"aggregator": rule(power=5)}, Scenario(aggregator=rule(power=5))]
    for source in sources:
        aggregator = load_scenario(source, ["aggregator.power=2"]).aggregator
        assert (type(aggregator), aggregator.kind, aggregator.power) == (rule, rule().kind, 2)


def test_an_objects_code_and_the_values_that_it_uses_count():
    first, same, other = (identity_of({"aggregator": rule_class(weight)()}) for weight in (1, 1, 2))
    assert first == same
    assert differences(first, other) == ["the code of aggregator was edited"]


def test_a_class_with_no_source_file_is_told_apart_by_its_code():
    def define(weight):
        names = {"__name__": "__main__"}
        exec(RULE.format(weight=weight, imports=""), names)
        return fingerprint(names["Power"])

    assert define("self.power") == define("self.power") != define("-self.power")


def test_a_fingerprint_follows_the_globals_that_are_read_and_no_others():
    names = {"__name__": "__main__", "SCALE": 1}
    exec(RULE.format(weight="self.power * SCALE", imports=""), names)
    before = fingerprint(names["Power"])
    names["power"] = 5
    names["Power"]().weigh([], None)
    assert fingerprint(names["Power"]) == before
    names["SCALE"] = 2
    assert fingerprint(names["Power"]) != before


def test_graphs_arrays_and_factories_survive_overrides_and_count_in_identity():
    def source(nodes=4, fill=0.0, width=2):
        rows, labels = np.full((4, 2), fill), np.array([0, 1, 0, 1])
        arrays = {"train_x": rows, "train_y": labels, "test_x": rows, "test_y": labels}
        return {
            "topology": nx.cycle_graph(nodes),
            "data": {"dataset": arrays},
            "model": lambda: torch.nn.Linear(2, width),
        }

    plain = identity_of(source(), "seed=1")
    assert json.loads(json.dumps(plain)) == plain == identity_of(load_scenario(source()), "seed=1")
    for change in ({"nodes": 5}, {"fill": 1.0}, {"width": 3}):
        assert digest(identity_of(source(**change), "seed=1")) != digest(plain)


def test_identity_follows_a_files_contents_and_not_its_folder():
    write_rule("a/rule.py", 1)
    Path("a/links.csv").write_text("source,target\n0,1\n1,0\n")
    Path("a/s.yaml").write_text("topology: links.csv\naggregator: rule.py:Power")
    shutil.copytree("a", "b")
    assert differences(identity_of("a/s.yaml"), identity_of("b/s.yaml")) == []
    assert digest(identity_of("a/s.yaml")) == digest(identity_of("b/s.yaml"))
    Path("b/links.csv").write_text("source,target\n0,1\n")
    assert differences(identity_of("a/s.yaml"), identity_of("b/s.yaml")) == [
        "the file at topology.path was edited"
    ]


def test_differences_name_each_change():
    old = identity_of({"channel": {"loss": 0.1}})
    new = identity(load_scenario({"channel": {"loss": 0.2}, "aggregator": "swift"}), "cuda", False)
    assert differences(old, old) == []
    assert differences(old, new) == [
        "channel.loss was 0.1 and is now 0.2",
        "aggregator.kind was dflaa and is now swift",
        "the device was cpu and is now cuda",
        "--no-train was added",
    ]
