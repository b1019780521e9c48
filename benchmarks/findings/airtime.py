"""The best use of one shared radio channel, and which age predicts accuracy."""

from itertools import product

import pandas as pd

from benchmarks.findings.shared import sweep
from benchmarks.measuring import print_table
from dflsim import SweepResult
from dflsim.report.statistics import mean_over_seeds, paired_difference

NAME = "findings/airtime"
TEST_SEEDS = [20, 21, 22, 23, 24]
BASELINE = "top-1%"
COMMON_TIME = 100
AGES = ("mean_aoi", "chunk_aoi", "network_aoi")


def tuned(tuning: SweepResult) -> pd.DataFrame:
    """The run with each method's best rate, by validation accuracy over the whole run."""
    runs = tuning.runs
    runs = runs.assign(score=[tuning.run(row).metrics["val_accuracy"].mean() for row in runs.index])
    # The sending rate of dense messages is tuned too.
    families = runs["method"].mask(runs["method"].str.startswith("dense"), "dense")
    return runs.loc[runs.groupby(families, sort=False)["score"].idxmax()]


def print_tables(result: SweepResult) -> None:
    runs = result.runs
    common = [result.run(row).metrics.set_index("time").loc[COMMON_TIME] for row in runs.index]
    table = pd.DataFrame(common, runs.index)[["accuracy", "airtime", *AGES]]
    table = table.join(runs[["method", "train.lr", "seed", "time_to_target"]]).set_index("seed")
    table["accuracy"] *= 100
    baseline = table[table["method"] == BASELINE]["accuracy"]

    rows = []
    for method, group in table.groupby("method", sort=False):
        accuracy, gain = mean_over_seeds(group["accuracy"]), paired_difference(group["accuracy"], baseline)
        times = ", ".join("-" if pd.isna(each) else f"{each:.0f}" for each in group["time_to_target"])
        row = [method, str(group["train.lr"].iloc[0]), times, f"{accuracy.value:.1f} ± {accuracy.margin:.1f}"]
        row.append(f"{gain.value:+.1f} ± {gain.margin:.1f}")
        rows.append(row + [f"{group[name].mean():.1f}" for name in ("airtime", *AGES)])
    columns = ["method", "rate", "seconds to the target", "accuracy", "difference", "airtime", *AGES]
    print_table(f"airtime, at {COMMON_TIME} s", columns, rows)

    ranks = table.groupby("seed")[["accuracy", *AGES]].corr("spearman")["accuracy"].unstack()
    means = {age: mean_over_seeds(ranks[age]) for age in AGES}
    print_table(
        "Rank correlation with accuracy, over the methods of one seed",
        ["age", "correlation"],
        [[age, f"{mean.value:.2f} ± {mean.margin:.2f}"] for age, mean in means.items()],
    )


def airtime() -> None:
    tuning = sweep(NAME)
    chosen = set(tuned(tuning)[["method", "train.lr"]].itertuples(index=False, name=None))
    others = [cell for cell in product(*tuning.axes.values()) if cell not in chosen]
    exclude = [dict(zip(tuning.axes, cell, strict=True)) for cell in others]
    print_tables(sweep(NAME, suffix="_test", seeds=TEST_SEEDS, exclude=exclude))


STUDIES = (airtime,)
