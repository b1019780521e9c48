import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image
from report_samples import made_up_sweep, means_in, note_of
from scipy import stats
from small_runs import PAIR, chunks, simulate

from dflsim.errors import InputError
from dflsim.report import plots, summaries
from dflsim.report.study import Study
from dflsim.report.style import Look

AXES = {"channel.loss": [0.1, 0.5], "aggregator": ["dflaa", "swift"]}


def accuracy(loss, method, seed):
    return 0.9 - loss / 2 - 0.05 * seed - (method == "swift") * (0.1 + 0.001 * seed**2)


@pytest.fixture
def sweep(tmp_path):
    return made_up_sweep(tmp_path, AXES, range(4), lambda *cell: {"accuracy": accuracy(*cell)})


def interval(values):
    return np.mean(values), *stats.ttest_1samp(values, 0).confidence_interval()


def test_each_setting_has_its_own_panel_and_bands_are_over_seeds(sweep):
    figure = plots.curves(sweep)
    assert [axes.get_title() for axes in figure.axes] == ["Chunk loss = 0.1", "Chunk loss = 0.5"]
    for axes, loss in zip(figure.axes, AXES["channel.loss"], strict=True):
        for line, band in zip(axes.lines, axes.collections, strict=True):
            mean, _, high = interval([accuracy(loss, line.get_label(), seed) for seed in range(4)])
            assert line.get_ydata()[-1] == pytest.approx(mean)
            assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(high)


def test_final_accuracy_against_an_axis(sweep):
    expected = [interval([accuracy(loss, "swift", seed) for seed in range(4)]) for loss in (0.1, 0.5)]
    assert np.allclose(means_in(plots.against(sweep, "channel.loss").axes[0])["swift"], expected)


def test_pairing_cancels_the_seed_in_the_figure_and_the_table(sweep):
    expected = interval([accuracy(0.5, "swift", seed) - accuracy(0.5, "dflaa", seed) for seed in range(4)])
    assert np.allclose(means_in(plots.paired(sweep).axes[1], across=True)["swift"], expected)
    row = summaries.differences(Study(sweep)).set_index("channel.loss").loc[0.5]
    assert np.allclose(row[["accuracy difference", "95% low", "95% high"]].astype(float), expected)
    reversed_ = means_in(plots.paired(sweep, reference="swift").axes[1], across=True)
    assert reversed_["dflaa"][0][0] == pytest.approx(-expected[0])


def test_one_seed_gets_no_interval_and_says_so(sweep):
    figure = plots.paired(sweep, where={"seed": 2})
    assert np.isnan(means_in(figure.axes[0], across=True)["swift"][0][1:]).all()
    assert "One seed, so there is no interval" in note_of(figure)


@pytest.mark.parametrize("plot", [plots.curves, plots.final, plots.paired, plots.bias])
def test_runs_that_did_not_complete_are_counted_in_the_figure(tmp_path, plot):
    def figures(loss, method, seed):
        status = ["diverged", "failed", "complete", "complete"][
            seed if (loss, method) == (0.5, "swift") else 3
        ]
        known = {"accuracy": accuracy(loss, method, seed), "bias": 0.1, "consensus_distance": 1.0}
        return {"status": status} | ({} if status == "failed" else known)

    sweep = made_up_sweep(tmp_path, AXES, range(4), figures)
    figure = plot(sweep)
    assert "SWIFT at chunk loss = 0.5: 1 of 4 diverged, 1 of 4 failed" in note_of(figure)
    hollow = [sum(line.get_markerfacecolor() == "white" for line in axes.lines) for axes in figure.axes]
    assert hollow == [0, 1]
    row = summaries.means(Study(sweep)).iloc[-1]
    assert (row["complete runs"], row["other runs"]) == (2, "1 of 4 diverged, 1 of 4 failed")
    assert row["accuracy"] == pytest.approx(np.mean([accuracy(0.5, "swift", seed) for seed in (2, 3)]))


def test_runs_short_of_the_target_are_counted(tmp_path):
    figures = {0: {"accuracy": 0.9, "time_to_target": 4.0}, 1: {"accuracy": 0.1, "time_to_target": np.nan}}
    sweep = made_up_sweep(tmp_path, {"aggregator": ["dflaa"]}, [0, 1], lambda _, seed: figures[seed])
    assert "DFL-AA: 1 of 2 short of the target" in note_of(plots.final(sweep, "time_to_target"))


def test_unknown_figures_are_named_and_not_drawn(tmp_path):
    axes = {"aggregator": ["dflaa", "median"]}
    sweep = made_up_sweep(
        tmp_path, axes, [0], lambda method, _: {"bias": 0.2 if method == "dflaa" else np.nan}
    )
    figure = plots.bias(sweep)
    assert list(means_in(figure.axes[0], across=True)) == ["dflaa"]
    assert "Not known for Median" in note_of(figure)
    assert "Consensus distance is unknown" in note_of(figure)
    with pytest.raises(plots.NothingToPlot, match="needs training"):
        plots.curves(sweep)


def test_a_selected_sweep_shows_each_method_at_its_own_setting(tmp_path):
    def figures(method, lr, _):
        return {"accuracy": lr, "val_accuracy": lr / 2, "selected": (lr == 0.1) == (method == "dflaa")}

    axes = {"aggregator": ["dflaa", "swift"], "train.lr": [0.1, 0.3]}
    sweep = made_up_sweep(tmp_path, axes, [0], figures, tuned=["train.lr"])
    figure = plots.final(sweep)
    assert {name: points[0][0] for name, points in means_in(figure.axes[0], True).items()} == {
        "dflaa": 0.1,
        "swift": 0.3,
    }
    assert "DFL-AA: 0.1; SWIFT: 0.3" in note_of(figure)
    tuning = means_in(plots.against(sweep, "train.lr").axes[0])
    assert [point[0] for point in tuning["dflaa"]] == [0.05, 0.15]


def test_a_baseline_without_an_axis_is_compared_at_each_of_its_values(tmp_path):
    def figures(method, tau, _):
        return {"accuracy": tau / 10} if method == "dflaa" else {"accuracy": 0.3, "aggregator.tau": np.nan}

    sweep = made_up_sweep(
        tmp_path, {"aggregator": ["swift", "dflaa"], "aggregator.tau": [1, 5]}, [0], figures
    )
    differences = [means_in(axes, True)["dflaa"][0][0] for axes in plots.paired(sweep).axes]
    assert differences == pytest.approx([-0.2, 0.2])


@pytest.mark.parametrize(
    ("axes", "methods"),
    [
        ({"topology": ["ring", "star"], "aggregator": ["a", "b"]}, ["a", "b"]),
        ({"compression": ["x", "y"], "aggregator": ["a"]}, ["a, compression = x", "a, compression = y"]),
        ({"topology": ["ring"], "method": ["a", "b"], "compression.ratio": [0.1, 1]}, ["a", "b"]),
        ({"channel.loss": [0.1], "aggregator.tau": [1, 2.5]}, ["aggregator.tau = 1", "aggregator.tau = 2.5"]),
        ({"channel.loss": [0.1], "topology": ["ring", "star"]}, ["ring", "star"]),
    ],
)
def test_which_axes_are_the_method(tmp_path, axes, methods):
    assert list(Study(made_up_sweep(tmp_path, axes, [0], lambda *_: {})).methods()) == methods


def test_a_bundle_is_the_method_if_it_changes_the_aggregator(tmp_path):
    axes = {"radio": ["wifi", "lora"], "rule": ["ours", "theirs"]}
    sweep = made_up_sweep(tmp_path, axes, [0], lambda *_: {})
    for row in sweep.runs.itertuples():
        text = f"aggregator: {row.rule}\ncompression: none\nchannel: {row.radio}\n"
        (tmp_path / row.folder / "scenario.yaml").write_text(text)
    assert list(Study(sweep).methods()) == ["ours", "theirs"]


def test_a_method_keeps_its_look_in_a_slice_and_looks_stay_distinct(sweep):
    whole, part = plots.curves(sweep), plots.curves(sweep, where={"aggregator": "swift"})
    assert part.axes[0].lines[0].get_color() == whole.axes[0].lines[1].get_color()
    assert len({Look.numbered(index).colour for index in range(10)}) == 10
    assert len({Look.numbered(index) for index in range(220)}) == 220


def test_too_many_settings_give_a_slice_that_is_named(tmp_path):
    axes = {"channel.loss": [0.1, 0.2, 0.3], "link.latency": [1, 2, 3, 4, 5], "aggregator": ["dflaa"]}
    figure = plots.final(made_up_sweep(tmp_path, axes, [0], lambda *_: {"accuracy": 0.5}))
    assert [panel.get_title().splitlines()[1] for panel in figure.axes] == ["Latency = 1 s"] * 3
    assert "Only 3 of 15 settings" in note_of(figure)


def test_labels_stay_text_and_global_settings_stay_as_they_were(tmp_path):
    names, before = ["_hidden", "$x^$", r"\$a$"], dict(mpl.rcParams.copy())
    axes = {"aggregator": names, "topology": ["$y^$"]}
    sweep = made_up_sweep(tmp_path, axes, [0], lambda *_: {"accuracy": 0.5})
    for figure in plots.curves(sweep), plots.final(sweep), plots.against(sweep, "topology"):
        figure.savefig(io.BytesIO(), dpi=20)
        assert set(names) <= {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}
        assert figure.canvas.manager is None
    assert dict(mpl.rcParams.copy()) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sweep: plots.final(sweep, "acuracy"), "did you mean 'accuracy'"),
        (lambda sweep: plots.curves(sweep, x="rounds"), "did you mean 'round'"),
        (lambda sweep: plots.against(sweep, "chanel.loss"), "did you mean 'channel.loss'"),
        (lambda sweep: plots.paired(sweep, reference="swiftt"), "did you mean 'swift'"),
        (lambda sweep: plots.final(sweep, where={"channel.loss": 0.7}), "has no value 0.7"),
        (lambda sweep: plots.final(sweep, where={"seeds": 1}), "did you mean 'seed'"),
    ],
)
def test_mistakes_are_named(sweep, call, message):
    with pytest.raises(InputError, match=message):
        call(sweep)


def test_a_tradeoff_is_over_the_seeds_that_have_both_figures(tmp_path):
    def figures(_, seed):
        return {"accuracy": 0.5 + seed / 10, "bias": [0.1, 0.3, np.nan][seed]}

    figure = plots.tradeoff(made_up_sweep(tmp_path, {"aggregator": ["dflaa"]}, range(3), figures))
    assert figure.axes[0].containers[0].lines[0].get_xydata()[0] == pytest.approx([0.2, 0.55])
    assert "1 of 3 unknown" in note_of(figure)


def test_the_sawtooth_encloses_the_mean_age_and_the_tail_passes_the_median():
    result = simulate(chunks(10, loss=0.6) | {"topology": PAIR, "link": {"latency": 0.3}, "duration": 12})
    for line, age in zip(plots.sawtooth(result).axes[0].lines, ("mean_aoi", "chunk_aoi"), strict=True):
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) / 12 == pytest.approx(result.summary[age])
    assert [result.summary["chunk_aoi_p50"], 0.5] in plots.age_tail(result).axes[0].lines[
        0
    ].get_xydata().tolist()


def test_moving_nodes_are_drawn_where_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("dflsim.measure.presence.FRAMES", 4)
    monkeypatch.setattr("dflsim.measure.presence.FRAMES_TO_CROSS", 1)
    ways = "time,node,x,y\n0,a,0,0\n8,a,40,0\n0,b,0,6\n8,b,0,6\n3,c,40,5\n8,c,40,5\n"
    (path := tmp_path / "ways.csv").write_text(ways)
    topology = {"kind": "mobile", "range": 10, "mobility": path}
    result = simulate(chunks(1) | {"topology": topology, "duration": 8})
    arrows, nodes, _ = plots.graph(result).axes[0].collections
    assert nodes.get_offsets().tolist() == [[0, 0], [0, 6], [40, 5]]
    assert arrows.N == 2, "a meets c only later"

    film = plots.animation(result)
    assert Image.open(io.BytesIO(film.gif())).n_frames == 5
    links, _, dots, clock = film._func(4)
    assert (dots.get_xydata().tolist(), clock.get_text()) == ([[40, 0], [0, 6], [40, 5]], "8 s")
    assert np.array_equal(links.get_segments(), [[[40, 0], [40, 5]]])
    assert len(film._func(1)[2].get_xydata()) == 2, "c is not there yet"
