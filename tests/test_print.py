"""Tables and figures for a paper."""

import io
import itertools

import matplotlib as mpl
import numpy as np
import pytest
from report_samples import made_up_sweep
from scipy import stats

import dflsim
from dflsim import plots
from dflsim.report.names import Names, Notation, direction

AXES = {"channel.loss": [0.1, 0.5], "aggregator": ["dflaa", "soft_dsgd", "swift"]}
LEVELS = {"dflaa": (0.784, 0.7), "soft_dsgd": (0.79, 0.6), "swift": (0.5, 0.4)}


def figures(loss, method, seed):
    accuracy = LEVELS[method][loss == 0.5] + 0.0032 * (seed - 1)
    return {"accuracy": accuracy, "loss": 1 - accuracy, "score": accuracy, "bytes_sent": 1.5e6}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return made_up_sweep(tmp_path_factory.mktemp("sweep"), AXES, range(3), figures)


def texts(table):
    return [[f"*{cell.text}" if cell.bold else cell.text for cell in row] for row in table.rows]


def test_a_table_in_latex(sweep, tmp_path):
    table = dflsim.table(sweep, "accuracy", rows="aggregator", columns="channel.loss")
    margin = stats.t.ppf(0.975, 2) * 0.0032 / 3**0.5
    assert list(table.frame["±"]) == pytest.approx([margin] * 6)
    caption, *lines = table.to_latex(tmp_path / "table.tex").splitlines()
    assert caption.startswith(r"% Test accuracy (\%). Means over 3 seeds, with 95\% t intervals.")
    assert lines == [
        r"\begin{tabular}{@{}lrr@{}}",
        r"\toprule",
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{Chunk loss} \\",
        r"\cmidrule(lr){2-3}",
        r"Method & 0.1 & 0.5 \\",
        r"\midrule",
        r"DFL-AA & 78.4 $\pm$ 0.8 & \textbf{70.0 $\pm$ 0.8} \\",
        r"Soft-DSGD & \textbf{79.0 $\pm$ 0.8} & 60.0 $\pm$ 0.8 \\",
        r"SWIFT & 50.0 $\pm$ 0.8 & 40.0 $\pm$ 0.8 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert (tmp_path / "table.tex").read_text("utf-8") == table.to_latex()
    assert "<b>79.0 ± 0.8</b>" in table._repr_html_()


def test_the_best_is_the_lowest_loss_and_of_ones_own_figure_the_end_that_is_named(sweep):
    def bold(metric, **options):
        table = dflsim.table(sweep, metric, where={"channel.loss": 0.5}, **options)
        return [row[0].text for row in table.rows if row[1].bold]

    assert bold("loss") == bold("score", best="max") == ["DFL-AA"]
    assert bold("score", best="min") == ["SWIFT"]
    assert bold("score") == bold("bytes_sent") == bold("accuracy", best="none") == []


def test_an_axis_that_is_not_named_splits_the_rows_and_is_never_averaged(sweep):
    assert texts(dflsim.table(sweep, rows="aggregator", where={"aggregator": ["dflaa", "soft_dsgd"]})) == [
        ["0.1", "DFL-AA", "78.4 ± 0.8"],
        ["0.1", "Soft-DSGD", "*79.0 ± 0.8"],
        ["0.5", "DFL-AA", "*70.0 ± 0.8"],
        ["0.5", "Soft-DSGD", "60.0 ± 0.8"],
    ]


def test_a_mean_that_lacks_runs_is_marked_and_never_bold_and_an_unknown_one_is_empty(tmp_path):
    def figures(method, seed):
        accuracy = {"a": 0.9, "b": 0.8, "c": 0.7, "d": np.nan}[method]
        return {"accuracy": accuracy} | ({"status": "diverged"} if (method, seed) == ("a", 1) else {})

    table = dflsim.table(made_up_sweep(tmp_path, {"aggregator": list("abcd")}, [0, 1], figures))
    assert texts(table) == [["a", "90.0†"], ["b", "*80.0 ± 0.0"], ["c", "70.0 ± 0.0"], ["d", ""]]
    assert "a: 1 of 2 diverged" in table.caption


def test_a_tuned_table_shows_each_method_at_its_choice_unless_that_axis_is_named(tmp_path):
    def figures(method, lr, _):
        return {"accuracy": lr, "val_accuracy": lr, "selected": (lr == 0.1) == (method == "a")}

    axes = {"aggregator": ["a", "b"], "train.lr": [0.1, 0.3]}
    sweep = made_up_sweep(tmp_path, axes, [0], figures, tuned=["train.lr"])
    assert texts(dflsim.table(sweep)) == [["a", "10.0"], ["b", "*30.0"]]
    assert texts(dflsim.table(sweep, columns="train.lr")) == [["a", "10.0", "30.0"], ["b", "10.0", "30.0"]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sweep: dflsim.table(sweep, "acuracy"), "did you mean 'accuracy'"),
        (lambda sweep: dflsim.table(sweep, rows="agregator"), "did you mean 'aggregator'"),
        (lambda sweep: dflsim.table(sweep, rows="aggregator", columns="aggregator"), "twice"),
        (lambda sweep: dflsim.table(sweep, best="highest"), "max, min or none"),
        (lambda sweep: dflsim.table(sweep, decimals=-1), "whole number"),
        (lambda sweep: dflsim.table(sweep.runs), "not a DataFrame"),
        (lambda sweep: plots.final(sweep, size="colum"), "must be column, page"),
        (lambda sweep: plots.final(sweep, labels=["Ours"]), "labels: must map"),
    ],
)
def test_mistakes_are_named(sweep, call, message):
    with pytest.raises(dflsim.InputError, match=message):
        call(sweep)


@pytest.mark.parametrize(
    ("metric", "value", "margin", "text"),
    [
        ("accuracy", 0.78449, 0.0081, "78.4 ± 0.8"),
        ("bias", 0.08012, 0.00449, "0.0801 ± 0.0045"),
        ("bytes_sent", 1_214_000, 52_000, "1.21M ± 0.05M"),
        ("loss", 2.5e-7, np.nan, "250e-9"),
        ("accuracy", -0.0001, 0.01, "0.0 ± 1.0"),
        ("loss", np.nan, np.nan, ""),
    ],
)
def test_a_mean_and_its_margin_end_at_the_same_digit(metric, value, margin, text):
    assert Notation.of(metric, value)(value, margin) == text


def test_names_that_are_not_listed_print_sensibly():
    names = Names()
    keys = ["link.wobble", "top5_hits", "val_perplexity", "worst_aoi", "chunk_aoi_over_1.5", "mAP@50"]
    assert list(map(names, keys)) == [
        *("Link wobble", "Top5 hits", "Validation perplexity", "Worst AoI"),
        *("Share of AoI over 1.5 s", "mAP@50"),
    ]
    assert list(map(names.value, ["dflaa(tau=2)", "my_rule", 0.5])) == ["DFL-AA (tau=2)", "my_rule", "0.5"]
    assert list(map(direction, ["val_f1", "val_perplexity", "top5_hits"])) == [1, -1, 0]


def test_labels_rename_methods_axes_values_and_figures(sweep):
    labels = {"dflaa": "Ours", "channel.loss": "Loss rate", 0.5: "high", "accuracy": "Top-1 (%)"}
    figure = plots.against(sweep, "channel.loss", labels=labels)
    (axes,) = figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Loss rate", "Top-1 (%)")
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0.1", "high"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Ours", "Soft-DSGD", "SWIFT"]
    table = dflsim.table(sweep, columns="channel.loss", labels=labels)
    assert (table.rows[0][0].text, table.columns[2].title, table.columns[2].group) == (
        "Ours",
        "high",
        "Loss rate",
    )


@pytest.mark.parametrize(("size", "inches"), [("column", 3.4), ("page", 7)])
@pytest.mark.parametrize("plot", [plots.curves, plots.final, plots.paired])
def test_a_figure_has_its_width_and_nothing_is_covered_or_cut_off(sweep, plot, size, inches):
    figure = plot(sweep, size=size)
    figure.draw_without_rendering()
    assert figure.get_figwidth() == inches
    boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends)]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)
    assert not figure.texts
    assert r"95\% t intervals" in figure.to_latex("figure.pdf")


def test_accuracy_reads_in_per_cent_and_error_bars_stand_apart(sweep):
    figure = plots.against(sweep, "channel.loss", size="column")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert all(
        float(tick.get_text()) == round(100 * tick.get_position()[1]) for tick in axes.get_yticklabels()
    )
    bars = [container.lines[2][0] for container in axes.containers]
    pixels = sorted(bar.get_transform().transform(bar.get_segments()[0])[0, 0] for bar in bars)
    assert np.diff(pixels).min() * 72 / figure.dpi > 2 * bars[0].get_linewidth()[0]


def test_a_saved_figure_embeds_truetype_fonts(sweep):
    plots.final(sweep).savefig(file := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in file.getvalue()
    assert b"/Type3" not in file.getvalue()


def test_the_users_rcparams_come_first(sweep):
    style = {"font.family": "serif", "font.size": 12, "xtick.labelsize": 5, "figure.figsize": (5, 2.5)}
    style |= {"axes.prop_cycle": mpl.cycler(color=["red", "green"]), "lines.linewidth": 3, "axes.grid": True}
    with mpl.rc_context(style | {"legend.loc": "lower right"}):
        figure = plots.curves(sweep)
        assert plots.curves(sweep, size="column").get_figwidth() == 3.4
    axes = figure.axes[0]
    assert list(figure.get_size_inches()) == [5, 2.5]
    assert (axes.xaxis.label.get_size(), axes.xaxis.label.get_family()) == (12, ["serif"])
    assert axes.get_xticklabels()[0].get_size() == 5
    assert (axes.lines[1].get_color(), axes.lines[1].get_linewidth()) == ("green", 3)
    assert axes.get_xgridlines()[0].get_visible()
    assert (len(axes.get_legend().get_texts()), figure.legends) == (3, [])
