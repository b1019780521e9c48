import base64
import re

import numpy as np
import pandas as pd
import pytest
from report_samples import made_up_sweep, note_of

import dflsim
from dflsim.network.graph import Graph
from dflsim.report import draw_graph, plot_run, plots, write_report
from dflsim.report.graphs import layout
from dflsim.report.page import Contents, Item, write_page
from dflsim.report.tables import Table

SMALL = {"duration": 4, "eval.every": 2, "topology.nodes": 5, "model": "linear"}
NAMES = ["<script>", "=1+1", "a_b&c", "../x", "$x^$", "_hidden"]
PNG = b"\x89PNG"


@pytest.fixture(scope="module")
def attacked():
    return dflsim.run("quickstart", overrides=SMALL | {"attack": {"kind": "sign_flip", "nodes": [3]}})


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    links = {"source": NAMES, "target": np.roll(NAMES, 1), "loss": np.arange(6) / 10}
    pd.DataFrame(links).to_csv(folder / "links.csv", index=False)
    scenario = {
        "duration": 8,
        "topology": {"kind": "file", "path": folder / "links.csv"},
        "aggregator": "push_sum",
    }
    return dflsim.run(scenario, folder / "run", train=False)


def test_a_sweep_ends_with_a_whole_report_in_which_labels_stay_text(tmp_path):
    bundles = {"<script>$x^$": {"aggregator": "dflaa"}, "=1+1/../a_b&c": {"aggregator": "swift"}}
    axes = {"../<i>": bundles}
    sweep = dflsim.sweep("quickstart", tmp_path / "out", axes=axes, seeds=[0, 1], overrides=SMALL, workers=0)
    page, files = (sweep.folder / "report.html").read_text("utf-8"), sweep.folder / "report"
    assert "&lt;script&gt;" in page
    assert not re.search('<script|<i>|src="(?!data:)|Left out', page)
    held = dict(re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]+)"', page))
    assert all(base64.b64decode(data) == (files / name).read_bytes() for name, data in held.items())
    assert not re.search('href="(?!data:|#)', page)
    linked = {*held, *(path.name for path in files.glob("*.png"))}
    assert linked == {path.name for path in files.glob("[!.]*")}
    assert "aggregator swift" in (files / "axis-1.csv").read_text("utf-8")
    assert all(re.fullmatch(r"[a-z0-9-]+\.(pdf|png|csv|tex)", name) for name in linked)
    assert {"paired.pdf", "paired.png", "graph.pdf", "differences.csv", "differences.tex"} <= linked
    assert b"/Type3" not in (files / "paired.pdf").read_bytes()
    means = pd.read_csv(files / "means.csv")
    assert list(means["../<i>"]) == ["<script>$x^$", "'=1+1/../a_b&c"]
    assert list(means["accuracy"]) == pytest.approx(sweep.runs.groupby("../<i>")["accuracy"].mean().tolist())
    assert r"=1+1/../a\_b\&c" in (files / "means.tex").read_text("utf-8")
    assert "seed 1" in note_of(plots.influence(sweep, where={"seed": 1}))


def test_a_report_without_training_says_what_it_leaves_out(untrained, tmp_path):
    page = write_report(untrained.folder).read_text("utf-8")
    assert "Left out: Learning curves (accuracy is unknown: it needs training" in page
    assert "<script>" not in page
    figures = {path.stem for path in (untrained.folder / "report").glob("*.png")}
    assert {"graph", "influence", "link-weights", "aoi-per-link", "push-sum-log10-weight"} <= figures
    assert not any("accuracy" in name for name in figures)
    plot_run(untrained, tmp_path)
    assert (tmp_path / "plot.png").read_bytes().startswith(PNG)


def test_panels_show_the_runs_own_numbers(untrained):
    links = untrained.links
    assert np.array_equal(
        plots.link_weights(untrained).axes[0].lines[0].get_xydata(), links[["delivered", "weight"]]
    )
    influence = plots.influence(untrained).axes[0]
    assert np.array_equal(influence.lines[0].get_ydata(), untrained.nodes["influence"])
    assert f"bias {untrained.summary['bias']:.3f}\nconsensus distance unknown" in influence.get_title()
    ages = plots.age_distributions(untrained).axes[0].lines[0].get_xydata()[1:]
    assert np.allclose(ages, np.column_stack([np.sort(links["chunk_aoi"]), np.arange(1, 7) / 6]))


@pytest.mark.parametrize("names", [list(range(1, 17)), ["gateway", "roof", "a-very-long-name-17"]])
def test_nodes_are_drawn_under_their_names(names):
    links = [list(map(str, pair)) for pair in zip(names, np.roll(names, -1), strict=True)]
    run = dflsim.run({"topology": {"kind": "inline", "links": links}, "duration": 2, "model": "linear"})
    for plot in plots.influence, plots.node_accuracy, plots.class_accuracy:
        ticks = plot(run).axes[0].get_xticklabels()
        assert len(ticks) >= 3
        for tick in ticks:
            name = str(names[tick.get_position()[0]])
            assert tick.get_text() == name.replace("a-very-long-name-17", "a-ver…me-17")


def test_a_figure_that_one_setting_cannot_know_is_drawn_from_another(tmp_path):
    axes = {"record.influence_chunks": [16, 0], "aggregator": ["dflaa"]}
    sweep = dflsim.sweep("quickstart", tmp_path, axes=axes, overrides=SMALL, workers=0, train=False)
    assert "Left out: Influence" not in (tmp_path / "report.html").read_text("utf-8")
    assert "record influence chunks = 16" in note_of(plots.influence(sweep))


def test_attackers_are_marked(attacked):
    honest, attackers = plots.node_accuracy(attacked).axes[0].lines
    assert (list(honest.get_xdata()), list(attackers.get_xdata())) == ([0, 1, 2, 4], [3])
    for plot in plots.graph, plots.class_accuracy:
        assert [text.get_text() for text in plot(attacked).legends[0].get_texts()] == ["attacker"]
    image = plots.class_accuracy(attacked).axes[0].images[0].get_array()
    assert np.array_equal(image, attacked.classes.pivot(index="class", columns="node", values="accuracy"))


def test_a_server_run_has_rounds_and_a_server_in_its_graph(attacked):
    run = dflsim.run({"server": {"clients": 4, "participation": 1, "rounds": 3}, "model": "linear"})
    assert list(plots.curves(run, x="round").axes[0].lines[0].get_xdata()) == [0, 1, 2, 3]
    assert "server" in [text.get_text() for text in plots.graph(run).axes[0].texts]
    with pytest.raises(plots.NothingToPlot, match="server"):
        plots.curves(attacked, x="round")


def test_a_sweep_in_which_every_run_failed_reports_the_errors(tmp_path):
    failure = {"status": "failed", "error": "<b>no data"}
    made_up_sweep(tmp_path, {"rule": ["a", "b"]}, [0], lambda *_: failure).save()
    page = write_report(tmp_path).read_text("utf-8")
    assert "2 of 2 runs did not complete" in page
    assert "&lt;b&gt;no data" in page


def test_only_an_earlier_reports_files_are_removed(tmp_path):
    def write(name, make=lambda: pd.DataFrame({"a": [1]})):
        write_page(tmp_path, Contents([], [], {"Tables": [Item(name, name, "", make)]}))

    write("old")
    (tmp_path / "report" / "mine.csv").write_text("kept")
    before = (tmp_path / "report.html").read_bytes()
    with pytest.raises(ZeroDivisionError):
        write("broken", lambda: 1 / 0)
    assert (tmp_path / "report.html").read_bytes() == before
    write("new")
    assert {path.name for path in (tmp_path / "report").glob("[!.]*")} == {"new.csv", "new.tex", "mine.csv"}


def test_latex_keeps_text_as_text_and_unknowns_empty():
    frame = pd.DataFrame({"name": [r"\input{x}%", "[1]<$^"], "b ±": [np.nan, 0.123456]})
    rows = Table.of(frame).to_latex().splitlines()
    assert rows[2:6] == [
        r"name & b $\pm$ \\",
        r"\midrule",
        r"\textbackslash{}input\{x\}\% &  \\",
        r"{[}1]\textless{}\$\textasciicircum{} & 0.1235 \\",
    ]


@pytest.mark.parametrize("count", [12, 600])
def test_a_ring_is_laid_out_round_and_a_stars_leaves_apart(count):
    nodes = np.arange(count)
    ring = layout(Graph.from_links(count, nodes, np.roll(nodes, 1)))
    radii = np.linalg.norm(ring - ring.mean(0), axis=1)
    assert radii.min() > 0.85 * radii.max()
    assert len(np.unique(layout(Graph.from_links(count, nodes, 0 * nodes)).round(4), axis=0)) == count


@pytest.mark.parametrize("count", [1, 3, 200])
def test_graphs_without_links_are_drawn(tmp_path, count):
    graph = Graph.from_links(count, [], [])
    draw_graph(graph, graph.loss, tmp_path / "graph.png")
    assert (tmp_path / "graph.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize(("name", "message"), [("graph.txt", "must end in"), ("no/graph.png", "no folder")])
def test_a_picture_that_cannot_be_written_is_refused(tmp_path, name, message):
    graph = Graph.from_links(2, [0], [1])
    with pytest.raises(dflsim.InputError, match=message):
        draw_graph(graph, graph.loss, tmp_path / name)
