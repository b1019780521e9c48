"""Small files that are easy to misread. Each gives its right answer, or a message that names the cause."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from dflsim.cli.graphs import show_topology
from dflsim.errors import InputError
from dflsim.learning.partitions import read_owners
from dflsim.network.churn import Churn
from dflsim.network.files import read_delivery_trace, replayed_links
from dflsim.network.topologies import Topology
from dflsim.scenario.build import build_network
from dflsim.scenario.loading import dump_scenario, load_scenario

pytestmark = pytest.mark.filterwarnings("error::dflsim.errors.ScenarioWarning")
FILES = Path(__file__).parent / "unclear_files"


def graph_of(name, **settings):
    return Topology.model_validate({"path": FILES / name, **settings}).build(0)


@pytest.mark.parametrize(
    ("name", "settings", "nodes", "links"),
    [
        ("ring5.adj", {}, 5, 10),
        ("regular4.adjlist", {}, 8, 32),
        ("grid.edges", {}, 4, 4),
        ("commas.txt", {"columns": {"weight": "ignore"}}, 3, 2),
        ("text-ids.json", {}, 2, 2),
        ("gephi.csv", {}, 3, 6),
        ("joined.csv", {}, 3, 4),
        ("zero-width.csv", {}, 3, 3),
    ],
)
def test_nodes_and_links(name, settings, nodes, links):
    graph = graph_of(name, **settings)
    assert (len(graph.names), len(graph.sources)) == (nodes, links)


def test_a_line_of_neighbours_for_each_node():
    graph = graph_of("ring5.adj")
    assert set((graph.targets - graph.sources) % 5) == {1, 4}


LATENCIES = [0.034, 0.031, 0.034, 0.019, 0.031, 0.019]


@pytest.mark.parametrize(
    ("name", "columns", "quantity", "values"),
    [
        ("latency-ms.csv", {}, "latency", LATENCIES),
        ("latency-ms.csv", {"weight": "latency"}, "latency", LATENCIES),
        ("latency-ms.csv", {"weight": "latency (us)"}, "latency", np.array(LATENCIES) / 1000),
        ("bytes-a-second.csv", {}, "bandwidth", [8e6, 2e6]),
        ("error-rate.csv", {}, "loss", [0.3, 0.2]),
        ("default-for-all.graphml", {}, "loss", [0.2, 0.2]),
        (
            "two-way-quality.json",
            {"source_tq": "delivery", "target_tq": "reverse delivery"},
            "loss",
            [0.1, 0.8],
        ),
    ],
)
def test_values(name, columns, quantity, values):
    assert getattr(graph_of(name, columns=columns), quantity) == pytest.approx(values)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("counts-first.txt", {}, "could count the nodes and the links"),
        ("commas.txt", {}, "`columns: {weight: delivery}`"),
        ("contacts.dat", {}, "`topology: {kind: contacts}`"),
        ("connections.txt", {}, "`topology: {kind: contacts}`"),
        ("move.ns_movements", {}, "`topology: {kind: mobile, mobility: {kind: trace}}`"),
        ("two-way-quality.json", {"columns": {"source_tq": "delivery"}}, "'target_tq' is unclear"),
        ("spreadsheet-errors.csv", {}, "line 4: the node name '#NAME?'"),
        ("trace-case.csv", {}, "'Roof' looks like 'roof'"),
        ("trace-epoch-ms.csv", {}, "'time (ms)'"),
    ],
)
def test_refusals(name, settings, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        graph_of(name, **settings)


@pytest.mark.parametrize("error", ["#DIV/0!", "#NV", "#BEZUG!", "#¡REF!", "#ЗНАЧ!"])
def test_a_spreadsheets_error_is_no_comment_in_any_language(tmp_path, error):
    (path := tmp_path / "links.csv").write_text(f"source,target\na,b\n#b,c\n{error},a\n", "utf-8")
    with pytest.raises(InputError, match="line 4"):
        graph_of(path)


@pytest.mark.parametrize("directed", [True, False])
def test_a_blank_bandwidth_needs_the_scenarios(directed):
    scenario = {"topology": {"path": FILES / "blank-bandwidth.csv", "directed": directed}}
    with pytest.raises(InputError, match=r"line 3: the bandwidth is not stated.*link\.bandwidth"):
        build_network(load_scenario(scenario))
    assert build_network(load_scenario(scenario, ["link.bandwidth=2e6"])).bandwidth.tolist() == [1e6, 2e6]


def test_a_trace_may_name_only_the_graphs_nodes(tmp_path):
    graph = Topology.model_validate({"kind": "inline", "links": [["roof", "lab"], ["lab", "roof"]]}).build(0)
    with pytest.raises(InputError, match="Roof"):
        replayed_links(FILES / "trace-case.csv", graph, {})
    text = (FILES / "trace-case.csv").read_text()
    (path := tmp_path / "trace.csv").write_text(text.replace("Roof", "rooof"))
    with pytest.raises(InputError, match="no node is called 'rooof'; did you mean 'roof'"):
        replayed_links(path, graph, {})
    path.write_text(text.lower())
    assert [delivery.tolist() for _, delivery in replayed_links(path, graph, {})] == [[0.9, 0.1], [0.8]]


def test_columns_give_a_traces_times_their_unit():
    trace = read_delivery_trace(FILES / "trace-epoch-ms.csv", {"timestamp": "time (ms)"})
    assert trace["roof", "lab"][0].tolist() == [0, 5]


@pytest.mark.parametrize("name", ["monday.csv", "monday.k7"])
@pytest.mark.parametrize("directed", [True, False])
def test_a_replay_takes_the_place_of_any_traces_mean_loss(tmp_path, name, directed):
    for file in (name, "friday.csv"):
        (tmp_path / file).write_text(f"# {file}\ntime,source,target,delivery\n0,a,b,0.5\n0,b,a,0.5\n")
    topology = {"path": tmp_path / name, "directed": directed}
    replay = {"kind": "replay", "path": tmp_path / "friday.csv"}
    assert build_network(load_scenario({"topology": topology, "channel": replay})).loss.tolist() == [0.5, 0.5]
    assert build_network(load_scenario({"topology": topology})).loss.tolist() == [0.5, 0.5]


def test_a_links_files_loss_acts_on_top_of_a_replay_whatever_its_name(tmp_path):
    (links := tmp_path / "from.k7.csv").write_text("source,target,loss\na,b,0.5\n")
    (trace := tmp_path / "friday.csv").write_text("time,source,target,delivery\n0,a,b,0.5\n")
    scenario = load_scenario({"topology": links, "channel": {"kind": "replay", "path": trace}})
    assert build_network(scenario).loss.tolist() == [0.75]


def test_names_that_yaml_reads_as_numbers_keep_their_spelling(tmp_path):
    scenario = load_scenario(FILES / "names.yaml")
    (saved := tmp_path / "saved.yaml").write_text(dump_scenario(scenario))
    for each in (scenario, load_scenario(saved)):
        assert build_network(each).graph.names == ["1.1", "1.2", "1.10", "1.20"]
    changed = load_scenario(scenario, ["topology.links=[[007, 1e3]]", "duration=2.50"])
    assert build_network(changed).graph.names == ["007", "1e3"]
    assert "duration: 2.5\n" in dump_scenario(changed)


@pytest.mark.parametrize(
    ("header", "columns"),
    [("id,node", {}), (",node", {}), ("Unnamed: 0,node", {}), ("image_id,client_id", {"image_id": "row"})],
)
def test_a_shuffled_partition_goes_by_row_number(tmp_path, header, columns):
    (path := tmp_path / "owners.csv").write_text(f"{header}\n2,0\n0,1\n1,2\n")
    assert read_owners(path, columns).tolist() == [1, 2, 0]


@pytest.mark.filterwarnings("ignore:.*not used")
@pytest.mark.parametrize("text", ["image_id,client_id\n1,0\n0,1\n", "image_id,node\nb.png,0\na.png,1\n"])
def test_a_partition_with_a_column_that_could_order_it_is_refused(tmp_path, text):
    (path := tmp_path / "owners.csv").write_text(text)
    with pytest.raises(InputError, match=re.escape("`columns: {image_id: ignore}`")):
        read_owners(path, {})
    assert read_owners(path, {"image_id": "ignore"}).tolist() == [0, 1]


def test_a_churn_traces_columns_are_accounted_for(tmp_path):
    (path := tmp_path / "outages.csv").write_text("node,left,up,battery\na,500,2,0.3\n")
    columns = {"left": "down (ms)"}
    with pytest.raises(InputError, match="'battery' is unclear"):
        Churn.model_validate({"path": path, "columns": columns}).outages(["a"], 0)
    churn = Churn.model_validate({"path": path, "columns": columns | {"battery": "ignore"}})
    assert list(churn.outages(["a"], 0)[0]) == [(0.5, 2)]


def test_the_topology_command_takes_the_keys_that_settle_a_file(capsys):
    show_topology(str(FILES / "commas.txt"), ["topology.columns.weight=ignore"], True, None)
    assert json.loads(capsys.readouterr().out)["nodes"] == 3
    with pytest.raises(InputError, match="the bandwidth is not stated"):
        show_topology(str(FILES / "blank-bandwidth.csv"), [], True, None)
