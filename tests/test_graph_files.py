"""Graph files, traces and tables as tools and people write them."""

import gzip
import json
import math
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import mmwrite

from dflsim.config.tables import Rows
from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.partitions import read_owners
from dflsim.network.files import read_churn_trace, read_delivery_trace, read_graph
from dflsim.network.topologies import Topology

pytestmark = pytest.mark.filterwarnings("error::dflsim.errors.ScenarioWarning")

K7 = """{"node_count": 3, "channels": [11, 12]}
datetime,src,dst,channel,mean_rssi,pdr,tx_count
2020-05-01 10:00:00,0,1,11,-50,1.0,
2020-05-01 10:00:00,0,1,12,-80,0.5,
2020-05-01 10:00:00,2,0,,,0.0,
2020-05-01 10:01:00,0,1,,,0.0,
2020-05-01 10:02:00,1,0,11,-70,0.25,
2020-05-01 10:02:00,1,2,11,,0.0,
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")

    def save(text, name="graph.txt"):
        data = text.encode() if isinstance(text, str) else text
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return folder / name

    return save


def losses(graph):
    return {(source, target): loss for source, target, loss in graph.to_networkx().edges(data="loss")}


@pytest.mark.parametrize(
    "text",
    [
        "source,target,loss,latency\nNA,007,0.3,0.02\n007,NA,0,0\n",
        "\ufeffOur links;;;\r\n;;;\r\nSRC;Dst;Loss;Delay\r\nNA;007;0,3;0,02\r\n;;;\r\n007;NA;0;0\r\n",
        'from,to,loss,latency,\n"NA", 007 ,30%,"0,02",\n007,NA,0%,0,\n',
        "Target\tSource\tPDR (%)\tlatency_ms\n007\tNA\t70\t20\nNA\t007\t100\t0\n",
        "# source target loss latency\nNA   007 0.3 20ms # measured\n007 NA 0 0\n",
        "NA 007 {'loss': np.float64(0.3), 'latency': 0.02}\n007 NA {'loss': 0, 'latency': 0}\n",
    ],
)
def test_spellings_of_one_links_file(saved, text):
    graph = read_graph(saved(text, "links.csv.gz"))
    assert graph.names == ["NA", "007"]
    assert (graph.loss.tolist(), graph.latency.tolist()) == ([0.3, 0], [0.02, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("source,target\n", "no rows under the header"),
        ("source,target,loss\na,b,30\n", "line 2: loss must be from 0 to 1, not 30"),
        ("source,target,loss\na,b,nan\n", "line 2: loss 'nan' is not"),
        ("source,target,loss\na,b,0,3\n", "line 2: 4 values for the 3 columns"),
        ("source,target,weight\na,b,0.3\n", "could be loss, delivery"),
        ("source,target,los\na,b,0.3\n", "did you mean 'loss'"),
        ("source,target,loss,latancy\na,b,0.3,12\n", "did you mean 'latency'"),
        ("source,target,loss (dB)\na,b,0.3\n", "unknown unit 'dB'"),
        ("source,target,bandwidth (MBPS)\na,b,3\n", "unknown unit"),
        ("source;target;bandwidth\na;b;1,500\n", "could be 1500 or 1.500"),
        ("source;target;loss;bandwidth\na;b;0,5;250.000\n", "could be 250000 or 250.000"),
        ("source,target,loss,delivery\na,b,0.3,0.3\n", "do not add up to 1"),
        ("source,target,loss,Loss\na,b,0.3,0.3\n", "both loss"),
        ("source,target,loss\na,b,0.1\n\na,b,0.2\n", "line 4: repeats line 2 with another loss"),
        ("source,target\na,\n", "line 2: target is empty"),
        ("source,target\na,b\n#N/A,b\n", "starts with #"),
        ('source,target\na,"b\nb,a\n', "line 2: a quotation mark"),
        ("sorce,target\n0,1\n1,0\n", "looks like a header"),
        ("a u\nu v\nv a\n", "could be the header"),
        ("0 1 0.3\n1 2 0.3\n2 0 0.3\n", "could be loss, delivery"),
        ("0,1,0,0\n0,0,n/a,0\n0,0,0,1\n1,0,0,0\n", "line 2: the entry 'n/a'"),
        ("id,x,y\n1,2,3\n2,4,5\nTotal,6,8\n", "summary row"),
        ("0 1\n2\n1 0\n", "line 2: has 1 value"),
        ("2\n0 1\n1 2\n2 0\n", "counts 2 nodes"),
        ("999999999\n0 1\n", "past the limit"),
        ("source,target,rssi\n0,1,-70\n", "`columns: {rssi: ignore}`"),
        ('source,target,speed\n0,1,"1,000,000"\n', "'speed' is unclear"),
        ("source,target,q\na,b,\u22127\nb,c,n/a\nc,a,?\n", "'q' is unclear"),
        ('{"nodes":[{"id":0}],"links":[]}', "topology.format"),
        ("source,target,rtt\n0,1,20 ms\n", "'rtt' is unclear"),
        ("source,target\nLab,gate\ngate,lab\n", "line 3: the node name 'lab' looks like 'Lab'"),
        ("2 1\n1.0 2\n2 3\n", "looks like"),
        ("source,target,loss\n0,1,0.1\n1,0,\n", "line 3: the loss is not stated"),
        ("source,target,delay\n0,1,\n1,0,0.1\n", "line 2: the latency is not stated"),
        ("# Undirected graph\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n", "set topology.directed"),
        ("source,target\na,b\ntarget,source\nc,b\n", "line 3: this could be the header again"),
        ("3\n1 2\n0 2\n0 1\n", "format neighbours"),
        ("time,source,target\n0,a,b\n", "`topology: {kind: contacts}`"),
        ("source,target,start,end\na,b,0,5\n", "`topology: {kind: contacts}`"),
        ("time,node,x,y\n0,a,1,2\n", "mobility: {kind: trace}"),
        ("<fcd-export>\n</fcd-export>\n", "mobility: {kind: trace}"),
        ("node,x,y,height\na,1,2,3\n", "'height' is unclear"),
        ("source,target\né,b\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(saved, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read_graph(saved(text))


@pytest.mark.parametrize(
    ("text", "remark", "links"),
    [
        ("0 1\n1 1\n1 0\n", r"1 self-loop\(s\) \(first: line 2", 2),
        ("0 1\n1 0\n0 1\n", "merged 1 repeated", 2),
        ("source,target,site\n0,1,roof\n", "not used: site", 1),
        ("4\n0 1\n1 0\n", "2 have no link", 2),
    ],
)
def test_whatever_is_left_out_is_named(saved, text, remark, links):
    with pytest.warns(ScenarioWarning, match=remark):
        assert len(read_graph(saved(text)).sources) == links


def test_the_size_limit_holds_after_decompression(saved, monkeypatch):
    monkeypatch.setattr("dflsim.config.tables.text.MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        read_graph(saved("0 1\n" * 251, "big.gz"))


WRITERS = {
    "a.gml": nx.write_gml,
    "a.graphml": nx.write_graphml,
    "a.gexf": nx.write_gexf,
    "a.edges": nx.write_edgelist,
    "a.dot": nx.nx_pydot.write_dot,
    "a.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges="edges"))),
    "b.json": lambda graph, path: path.write_text(
        json.dumps(nx.node_link_data(graph, edges="links"), indent=1)
    ),
    "a.csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, sep=";", decimal=",", index=False),
    "b.csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
}
LINKS = st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda ends: ends[0] != ends[1])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.dictionaries(LINKS, st.floats(0, 1), min_size=1))
def test_what_libraries_write_is_read_back(saved, links):
    graph = nx.DiGraph([(*ends, {"loss": loss}) for ends, loss in links.items()])
    for name, write in WRITERS.items():
        write(graph, path := saved("", name))
        read = read_graph(path)
        assert read.names == [str(node) for node in sorted(graph)]
        assert losses(read) == {(str(a), str(b)): loss for (a, b), loss in links.items()}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_formats_that_hold_one_weight_or_none(saved, directed, seed):
    graph = nx.gnm_random_graph(7, 12, seed=seed, directed=directed)
    graph = nx.relabel_nodes(graph, lambda node: node + 1)
    for a, b in graph.edges:
        graph[a][b]["weight"] = (a + 2 * b) / 32
    expected = {(str(a), str(b)): weight for a, b, weight in graph.to_directed().edges(data="weight")}
    nx.write_pajek(graph, pajek := saved("", "a.net"))
    mmwrite(market := saved("", "a.mtx"), nx.to_scipy_sparse_array(graph))
    for path in (pajek, market):
        assert losses(read_graph(path, meanings={"weight": "loss"})) == expected
        with pytest.raises(InputError, match="'weight' is unclear"):
            read_graph(path)
    nx.write_adjlist(graph, path := saved("", "a.adjlist"))
    if not directed:
        with pytest.raises(InputError, match=r"set topology\.directed"):
            Topology.model_validate(path).build(0)
    chosen = Topology.model_validate({"path": path, "directed": False} if not directed else path)
    assert losses(chosen.build(0)).keys() == expected.keys()


@pytest.mark.parametrize(
    ("name", "text", "links"),
    [
        ("a.net", '*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Arcs\n1 2\n*Edges\n2 3\n', "ab bc cb"),
        ("a.net", "% none listed\n*Vertices 3\n*Arcs\n*Edges\n1 3\n", "13 31"),
        ("a.adj", "3\n\n0 2\n\n", "10 12"),
        ("a.gv", 'digraph { a -> "b" -> c [penwidth=2]; subgraph s { c -> {a d} } }', "ab bc ca cd"),
        ("a.dot", "digraph { a:n -> b [dir=both]; b -> c }", "ab ba bc"),
        ("a.dot", "/* undirected */ graph { node [width=0.3]; a -- b }", "ab ba"),
        ("a.csv", "from,to,directed\na,b,TRUE\nb,c,FALSE\n", "ab bc cb"),
        ("a.csv", "source,target\na,\u00e9\ne\u0301,a\n", "a\u00e9 \u00e9a"),
        ("a.csv", ",a,b\na,0.00E+00,1.00E+00\nb,0.00E+00,0.00E+00\n", "ab"),
        ("a.net", "*Network two\n*Vertices 2\n1 a\n2 b\n*Arcs\n2 1 1.0\n", "ba"),
        ("a.csv", "Source,Target,Type\na,b,Directed\nb,c,Undirected\n", "ab bc cb"),
    ],
)
def test_links_as_other_tools_write_them(saved, name, text, links):
    assert sorted(map("".join, losses(read_graph(saved(text, name))))) == links.split()


def test_a_dot_default_holds_for_the_links_after_it(saved):
    path = saved("digraph { edge [loss=0.1]; a -> b; edge [loss=0.2]; b -> c; c -> a [loss=0.3] }", "a.dot")
    assert read_graph(path).loss.tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.gml", "graph [ node [ id 0 ", "not a valid gml"),
        ("a.graphml", "<graphml>", "not a valid graphml"),
        ("a.gexf", "<gexf/>", "not a valid gexf"),
        ("a.json", '{"nodes": [{"id": 0}], "links": [{"source": 0, "target": 5}]}', "a link names '5'"),
        ("a.dot", "digraph { a -> }", "not a valid dot"),
        ("a.net", "*Vertices 3\n*Edgeslist\n1 2 3\n", "Edgeslist is not read"),
        ("a.net", "*Vertices 2\n*Edges\n1 3\n", "each node once"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", "square"),
        ("a.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "not a valid"),
        ("a.adj", "3\n1\n2\n", "a line for each node"),
        ("a.adj", "2\n2\n1\n", "from 0 to 1"),
        ("a.adjlist", "(0, 0) (0, 1)\n", "a piece of a longer one"),
    ],
)
def test_malformed_graph_formats_are_refused(saved, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(saved(text, name))


def test_the_format_overrules_the_extension(saved):
    path = saved("3\n1 2\n0 2\n0 1\n")
    assert [len(read_graph(path, form).sources) for form in ("neighbours", "edges")] == [6, 3]


def test_columns_name_the_ends_and_state_units(saved):
    path = saved("here,there,rttMs,speed,rssi\na,b,20,3,-70\n")
    meanings = {"here": "source", "there": "target", "rttMs": "latency", "speed": "bandwidth (kB/s)"}
    graph = read_graph(path, meanings=meanings | {"rssi": "ignore"})
    assert (graph.names, graph.latency.tolist(), graph.bandwidth.tolist()) == (["a", "b"], [0.02], [24000])
    with pytest.raises(InputError, match="did you mean 'latency'"):
        read_graph(path, meanings=meanings | {"rssi": "latancy"})


def test_a_unit_hidden_in_a_mapped_heading_is_read_or_refused(saved):
    assert read_graph(saved("u,v,Mbps\na,b,3\n"), meanings={"Mbps": "bandwidth"}).bandwidth.tolist() == [3e6]
    for heading, meaning in {"rttms": "latency", "bytes_per_second": "bandwidth"}.items():
        with pytest.raises(InputError, match=f"unknown unit '{heading}'"):
            read_graph(saved(f"u,v,{heading}\na,b,3\n"), meanings={heading: meaning})


def test_a_json_links_properties_are_columns(saved):
    link = {"source": 0, "target": 1, "properties": {"loss": 0.3}}
    path = saved(json.dumps({"nodes": [{"id": 0}, {"id": 1}], "links": [link]}), "a.json")
    assert read_graph(path).loss.tolist() == [0.3, 0.3]


def test_a_file_is_parsed_once_and_warns_every_time(saved, monkeypatch):
    splits, split = [], Rows.split
    monkeypatch.setattr(Rows, "split", lambda *given: splits.append(given) or split(*given))
    path = saved("source,target,loss\na,a,0\na,b,0.25\n", "once.csv")
    for _ in range(3):
        with pytest.warns(ScenarioWarning, match="self-loop"):
            graph = Topology.model_validate(path).build(0)
        assert graph.loss.tolist() == [0.25]
        graph.loss[:] = 1
    assert len(splits) == 1
    saved("source,target,loss\nb,a,0\na,b,0.75\n", "once.csv")
    assert Topology.model_validate(path).build(0).loss.tolist() == [0, 0.75]


def test_a_traces_mean_loss_is_weighted_by_time(saved):
    rows = "0,a,b,1\n1,a,b,0\n0,b,a,1\n5,b,a,0\n10,b,a,0.5\n"
    graph = read_graph(saved("time,source,target,delivery\n" + rows))
    assert graph.loss.tolist() == pytest.approx([0.9, 0.5])


@pytest.mark.parametrize("nodes", [3, 4, 9])
@pytest.mark.parametrize("labels", ["none", "both", "top", "numbers"])
def test_matrices(saved, nodes, labels):
    graph = nx.cycle_graph(nodes, nx.DiGraph)
    graph = graph if labels in ("none", "numbers") else nx.relabel_nodes(graph, "n{}".format)
    if labels == "none":
        np.savetxt(path := saved(""), nx.to_numpy_array(graph))
    else:
        path = saved(nx.to_pandas_adjacency(graph).to_csv(index=labels != "top"))
    assert losses(read_graph(path)) == {(str(a), str(b)): 0 for a, b in graph.edges}


def test_options_settle_what_a_file_means(saved):
    path = saved("0 1 0.9\n1 2 0.6\n")
    graph = Topology.model_validate(
        {"path": path, "columns": {"weight": "delivery"}, "directed": False}
    ).build(0)
    assert losses(graph) == {("0", "1"): 0.1, ("1", "0"): 0.1, ("1", "2"): 0.4, ("2", "1"): 0.4}
    with pytest.raises(ValueError, match=r"nodes is 20, but graph\.txt has 3"):
        Topology.model_validate({"path": path, "columns": {"weight": "ignore"}, "nodes": 20})


def test_gml_with_undeclared_parallel_edges_and_repeated_labels(saved):
    edge = "edge [ source 0 target 1 ]"
    path = saved(
        f'graph [\n node [ id 0 label "Zürich" ] node [ id 1 label "Zürich" ] {edge} {edge} ]', "a.gml"
    )
    with pytest.warns(ScenarioWarning, match="merged 1"):
        assert losses(read_graph(path)) == {("0", "1"): 0, ("1", "0"): 0}


@pytest.mark.parametrize(
    "text",
    [
        "3 0 0\n1 10.5 0\n2 20.5 0\n4 31 0\n",
        "3 0,0 0\n1 10,5 0\n2 20,5 0\n4 31 0\n",
        "Y;ID;X (cm)\n0;3;0\n0;1;1050\n0;2;2050\n0;4;3100",
    ],
)
def test_position_lists_need_a_range(saved, text):
    path = saved(text)
    assert read_graph(path).positions[:, 0].tolist() == [10.5, 20.5, 0, 31]
    with pytest.raises(InputError, match=r"needs topology\.range"):
        Topology.model_validate(str(path)).build(0)
    assert set(losses(Topology.model_validate({"path": path, "range": 10}).build(0))) == {
        ("1", "2"),
        ("2", "1"),
    }


def test_k7_as_a_graph_and_as_a_trace(saved):
    path = saved(K7, "site.k7.gz")
    assert read_graph(path).names == ["0", "1", "2"]
    assert losses(read_graph(path)) == {("0", "1"): 0.625, ("1", "0"): 0.75}
    trace = read_delivery_trace(path)
    assert np.array(trace["0", "1"]).tolist() == [[0, 60], [0.75, 0]]
    assert np.array(trace["1", "0"]).tolist() == [[120], [0.25]]


def test_a_k7_link_measured_only_on_unknown_channels_is_kept(saved):
    assert losses(read_graph(saved(K7 + "2020-05-01T10:03:00.0,2,1,,-60,0.5\n")))["2", "1"] == 0.5


def test_a_csv_trace_is_sorted_and_starts_at_zero(saved):
    trace = read_delivery_trace(saved("time (ms),source,target,loss\n7000,a,007,25%\n5000,a,007,1\n"))
    assert np.array(trace["a", "007"]).tolist() == [[0, 2], [0, 0.75]]
    with pytest.raises(InputError, match="exactly one of the columns delivery and loss"):
        read_delivery_trace(saved("time,source,target\n0,a,b\n"))


def test_times_that_could_be_a_spreadsheets_dates_need_a_unit(saved):
    rows = ",source,target,loss\n43131.5,a,b,0.25\n43131.75,a,b,1\n"
    with pytest.raises(InputError, match="seconds or a spreadsheet's day number"):
        read_delivery_trace(saved("time" + rows))
    assert read_delivery_trace(saved("time (s)" + rows))["a", "b"][0].tolist() == [0, 0.25]


def test_churn_traces(saved):
    path = saved("Node;Down;Up\n007;30;\n007;1,5;4\n007;4;6\nNA;0;2\n")
    assert read_churn_trace(path) == {"007": [(1.5, 6), (30, math.inf)], "NA": [(0, 2)]}
    with pytest.raises(InputError, match=r"line 2: up .* must be after down"):
        read_churn_trace(saved("node,down,up\na,10,5\n"))
    with pytest.raises(InputError, match=r"line 3: .* still down"):
        read_churn_trace(saved("node,down,up\na,1,5\na,2,3\n"))


def test_a_table_may_have_no_header(saved):
    def owners(text):
        return read_owners(saved(text), {}).tolist()

    assert owners("2\n0\n") == owners("Who owns each row\nnode\n2\n0\n") == [2, 0]
    with pytest.raises(InputError, match="line 2: node must be a whole number"):
        owners("2\n0.5\n")


def test_the_ready_made_graphs_are_as_their_readme_says():
    folder = Path(__file__).parents[1] / "topologies"
    rows = re.findall(
        r"^\| `(.+?)` \| (\d+) \| (\d+)(?: at range (\d+))?", (folder / "README.md").read_text(), re.M
    )
    assert {row[0] for row in rows} == {path.name for path in folder.glob("*.csv")}
    for name, nodes, links, reach in rows:
        graph = Topology.model_validate({"path": folder / name, "range": reach or None}).build(0)
        assert (len(graph.names), len(graph.sources), graph.strongly_connected) == (
            int(nodes),
            int(links),
            True,
        )
