"""SA-PEF's claims, with a server and in gossip."""

from dataclasses import replace

from matplotlib.figure import Figure

from benchmarks.findings.shared import compare, sweep, with_figure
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
    result = quickest(sweep("findings/feedback"))
    compare(result, "method", ["rounds_to_target", "bytes_to_target", "accuracy"])
    compare(sweep("findings/mismatch"), "method", ["gradient_mismatch"])
    return plots.final(result, "rounds_to_target")


def compression() -> Figure:
    compare(result := sweep("compressed_gossip"), "method", ["accuracy"], ["bytes_sent"])
    server = with_figure(
        sweep("compressed_server"),
        "accuracy_at_20",
        lambda run: run.metrics.set_index("round")["accuracy"][20],
    )
    compare(server, "method", ["accuracy"], ["accuracy_at_20"])
    return plots.curves(result, x="bytes_sent")


STUDIES = feedback, compression
