"""The bias and accuracy of `balanced`."""

from matplotlib.figure import Figure

from benchmarks.findings.shared import compare, sweep
from dflsim import plots


def balanced() -> Figure:
    compare(result := sweep("findings/balanced"), "method", ["accuracy", "bias"], ["update_gain"])
    compare(sweep("findings/balanced_graphs", train=False), "aggregator", ["bias"])
    return plots.influence(result, where={"method": ["dflaa", "balanced"]})


STUDIES = (balanced,)
