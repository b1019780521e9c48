"""Data that come divided among clients."""

import numpy as np
import pytest
import torch
from naive.learning import mean_loss
from own_tasks import ROWS, TRAIN, on, rows_of
from small_runs import run

from dflsim.scenario.loading import load_scenario

TESTED = np.array(["a"] * 13 + ["c"] * 6 + ["stranger"])
CLIENTS = {"clients": np.array(list("abc"))[np.arange(TRAIN) % 3], "test_clients": TESTED}


def size(scenario):
    return scenario.server.clients if scenario.server else scenario.topology.size()[0]


@pytest.mark.parametrize(
    ("given", "nodes"),
    [
        ({"topology": "ring"}, 3),
        ({"topology": {"kind": "torus"}}, 3),
        ({"topology": {"kind": "mobile"}}, 3),
        ({"server": {}}, 3),
        ({"server": {"clients": 7}}, 7),
        ({"topology": {"kind": "ring", "nodes": 5}}, 5),
        ({"topology": {"kind": "grid", "rows": 2, "columns": 2}}, 4),
        ({"topology": {"kind": "inline", "links": [[0, 1], [2, 3]]}}, 4),
    ],
)
def test_clients_set_the_number_of_nodes_unless_the_topology_does(given, nodes):
    assert size(load_scenario(on("classes", **CLIENTS) | given)) == nodes


def test_the_number_follows_the_data_through_an_override():
    scenario = load_scenario(on("classes", **CLIENTS))
    assert (size(scenario), size(load_scenario(scenario, {"data": {}}))) == (3, 20)


@pytest.mark.parametrize("task", ["classes", "regression", "multilabel", "tokens"])
def test_each_node_is_scored_on_its_own_rows(task):
    scenario = {"duration": 2, "topology": "ring", "eval": {"every": 1, "samples": 4}}
    result = run(scenario | on(task, **CLIENTS))
    nodes = result.nodes
    assert nodes["test_rows"].tolist() == [13, 0, 6]
    for node, client in ((0, "a"), (2, "c")):
        x, y = (torch.tensor(each[TRAIN:ROWS][client == TESTED]) for each in rows_of(task))
        outputs = result.model(node)(x).detach()
        loss = mean_loss(task, outputs, y.float() if task == "multilabel" else y)
        right = torch.tensor(np.nan)
        if task != "regression":
            right = (outputs > 0) == y if task == "multilabel" else (outputs.argmax(-1) == y)[y >= 0]
        expected = pytest.approx([float(loss), float(right.float().mean())], 1e-5, nan_ok=True)
        assert nodes.loc[node, ["own_loss", "own_accuracy"]].tolist() == expected
    assert result.summary["own_loss"] == pytest.approx(nodes["own_loss"].mean())
    curves = result.node_history.groupby("time")[["loss", "own_loss", "train_loss"]].mean()
    np.testing.assert_allclose(curves, result.metrics[curves.columns])
