"""SA-PEF's claims, with a server and in gossip."""

from dataclasses import replace

from matplotlib.figure import Figure

from benchmarks.findings.shared import compare, sweep
from dflsim import SweepResult, plots


def quickest(result: SweepResult) -> SweepResult:
    """Selects each method's rate by validation accuracy over the whole run, since the claim is of speed."""
    runs = result.runs
    means = runs.assign(mean=[result.run(row).metrics["val_accuracy"].mean() for row in runs.index])
    scores = means.groupby(["method", "train.lr"])["mean"].transform("mean")
    return replace(
        result, runs=runs.assign(selected=scores == scores.groupby(runs["method"]).transform("max"))
    )


def feedback() -> Figure:
    compare(quickest(sweep("findings/feedback_rates")), "method", ["accuracy"])
    result = sweep("findings/feedback")
    compare(result, "method", ["rounds_to_target", "auc", "accuracy"], ["bytes_to_target"])
    over_all = result.runs.set_index("method").loc[["sapef, over all", "ef, over all", "cser"]]
    compare(replace(result, runs=over_all.reset_index()), "method", ["rounds_to_target", "auc"])
    compare(sweep("findings/mismatch"), "method", ["gradient_mismatch"])
    labels = {
        "cser, step 2": "CSER, step 2",
        "sapef, over all": "SA-PEF, over all",
        "ef, over all": "EF, over all",
    }
    return plots.final(result, "rounds_to_target", labels=labels)


def compression() -> Figure:
    compare(result := sweep("compressed_gossip"), "method", ["accuracy"], ["bytes_sent"])
    return plots.curves(result, x="bytes_sent")


STUDIES = feedback, compression
