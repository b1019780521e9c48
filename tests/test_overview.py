"""What a report opens with, and a sweep's tables over all runs."""

import numpy as np
import pandas as pd
import pytest
from report_samples import made_up_sweep
from scipy import stats

import dflsim
import dflsim.report
from dflsim.report import overview, plots, summaries
from dflsim.report.contents import contents
from dflsim.report.page import MOST_ROWS
from dflsim.report.study import Study

LINKS = "source,target,loss\nhall,lab,0\nlab,hall,0.1\nlab,cellar,0.1\ncellar,hall,0.8\n"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "links.csv").write_text(LINKS)
    scenario = {"duration": 20, "model": "linear", "topology": {"kind": "file", "path": folder / "links.csv"}}
    methods = {"plain": {"aggregator": "swift"}, "slow": {"aggregator": "dflaa", "link.bandwidth": 1e6}}
    axes = {"train.lr": [0.1, 0.2], "method": methods}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dflsim.report, "write_report", lambda folder: None)
        return dflsim.sweep(scenario, folder / "out", axes=axes, seeds=[0, 1], workers=0)


@pytest.mark.parametrize("name", ["nodes", "links", "metrics"])
def test_a_sweep_joins_its_runs_tables_under_their_axes_and_seeds(sweep, name):
    keys, joined = ["train.lr", "method", "seed"], getattr(sweep, name)
    assert list(joined)[:3] == keys
    assert joined.groupby(keys).ngroups == 8
    for _, row in sweep.runs.iterrows():
        own = getattr(sweep.run(row), name)
        rows = joined[(joined[keys] == row[keys]).all(axis=1)].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows[list(own)], own, check_dtype=False)


def test_the_fixed_settings_hold_nothing_that_varies_and_a_bundle_says_what_it_sets(sweep):
    fixed = dict(overview.fixed_settings(Study(sweep)).frame.to_numpy())
    assert (fixed["duration"], fixed["attack"]) == ("20", "none")
    assert fixed["model"].startswith("linear")
    assert not any(word in " ".join(fixed.values()) for word in ("lr ", "bandwidth", "swift", "dflaa"))
    sets = dict(overview.bundle_settings(Study(sweep), "method").frame.to_numpy())
    assert sets == {"plain": "aggregator swift", "slow": "link.bandwidth 1000000, aggregator dflaa"}


def test_the_extreme_links_and_nodes_are_named(sweep):
    run = sweep.run(0)
    (row,) = overview.extremes(Study(run)).frame.to_dict("records")
    assert row["Stalest link (chunk AoI, s)"] == f"cellar → hall ({run.links['chunk_aoi'].max():.2f})"
    assert row["Lossiest link (share delivered)"].startswith("cellar → hall")
    assert row["Least influential node"].startswith(run.nodes["node"][run.nodes["influence"].idxmin()])
    assert [cell.text for cell in summaries.stalest_links(run).rows[0][:2]] == ["cellar", "hall"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plot", [plots.class_accuracy, plots.graph, plots.age_distributions])
def test_figures_of_nodes_and_links_fit_a_column(sweep, plot):
    figure = plot(sweep, size="column")
    figure.draw_without_rendering()
    boxes = [axes.get_tightbbox() for axes in figure.axes]
    assert all(figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)


def test_the_sentences_give_paired_differences_and_claim_no_more_than_those_show(tmp_path):
    values = {"a": [0.80, 0.70, 0.90], "b": [0.81, 0.66, 0.90], "c": [0.60, 0.51, 0.69], "d": [1, 1, np.nan]}

    def figures(loss, method, seed):
        return {"accuracy": values[method][seed] - loss}

    axes = {"channel.loss": [0, 0.25], "aggregator": list(values)}
    first, _, trend = overview.findings(Study(made_up_sweep(tmp_path, axes, range(3), figures)))
    near, far = (
        "95% interval {:.1f} to {:.1f}, 3 paired seeds".format(*100 * np.array(test.confidence_interval()))
        for test in (stats.ttest_rel(values["a"], values[other]) for other in "bc")
    )
    assert first == (
        "At chunk loss = 0, a has the best test accuracy, 80.0%. "
        f"b is next, behind by 1.0 points ({near}), so these seeds do not tell them apart. "
        f"c is last, behind by 20.0 points ({far}). Not ranked, for runs without this figure: d."
    )
    assert trend.startswith(
        "As chunk loss goes from 0 to 0.25, test accuracy goes from 80.0% to 55.0% for a,"
    )


def test_where_lower_is_better_the_lowest_leads_and_one_seed_proves_nothing(tmp_path):
    ages = {"a": 3.0, "b": 1.0, "c": 1.0}
    sweep = made_up_sweep(
        tmp_path, {"aggregator": list(ages)}, [0], lambda name, _: {"chunk_aoi": ages[name]}
    )
    assert overview.findings(Study(sweep)) == [
        "b, c share the best chunk AoI, 1.00 s. "
        "a is next, behind by 2.00 s under one seed, which may be chance."
    ]


def test_a_table_too_long_for_the_page_is_sorted_before_it_is_cut(tmp_path, monkeypatch):
    # Made-up runs have no summary to list these.
    monkeypatch.setattr(Study, "own_figures", [])
    axes = {"link.latency": list(range(MOST_ROWS + 1))}
    sweep = made_up_sweep(tmp_path, axes, [0], lambda latency, _: {"accuracy": latency / 1000})
    table = contents(sweep).sections["Tables"][0].make()
    assert [cell.text for cell in table.rows[0]] == [str(MOST_ROWS), f"{MOST_ROWS / 10}"]
    assert "sorted by test accuracy, the best first" in table.caption
