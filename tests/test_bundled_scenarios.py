"""Every bundled scenario is valid at full size, and each of its methods runs briefly on small data."""

import pytest

import dflsim
from dflsim.scenario.bundled import bundled_scenarios
from dflsim.scenario.loading import load_scenario, read_document
from dflsim.sweeps.plan import plan_sweep

pytestmark = pytest.mark.filterwarnings("ignore::dflsim.ScenarioWarning")

SMALL_DATA = {"kind": "synthetic", "image": [3, 16, 16], "train_rows": 200, "test_rows": 10}


def cells_of(name, overrides):
    document = read_document(name, overrides)
    if document.sweep is None:
        return [document.scenario()]
    return [cell.scenario for cell in plan_sweep(document, train=True).cells]


def briefly(scenario, model=None):
    length = (
        {"server.rounds": 1, "server.participation": 0.02}
        if scenario.server
        else {"duration": 1, "topology.nodes": 4, "nodes.period": 0.5}
    )
    small = {
        "data.dataset": SMALL_DATA,
        "data.partition": "iid",
        "data.validation": 0,
        "train.steps": 1,
        "train.epochs": None,
        "train.batch_size": 2,
        "eval.every": 1,
    }
    summary = dflsim.run(
        load_scenario(scenario, small | length | ({"model": model} if model else {})), device="cpu"
    ).summary
    assert summary["status"] == "complete"
    assert 0 <= summary["accuracy"] <= 1


@pytest.mark.parametrize("name", bundled_scenarios())
def test_it_is_valid_and_runs(name):
    cells = cells_of(name, {"seed": 0})
    for scenario in {(cell.aggregator.kind, cell.compression.kind): cell for cell in cells}.values():
        briefly(scenario, "linear")


@pytest.mark.parametrize("name", ["dflaa/emnist", "dflaa/cifar10", "sapef/cifar10", "sapef/cifar100"])
def test_the_papers_models_run_and_move_to_fashion_mnist(name):
    scenario = cells_of(name, {"seed": 0, "data.dataset": "fashion_mnist"})[0]
    assert scenario.data.dataset.kind == "fashion_mnist"
    briefly(scenario)
