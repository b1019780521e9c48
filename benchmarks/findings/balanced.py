"""The bias and accuracy of `balanced`, and the bias of sparse messages."""

from matplotlib.figure import Figure

from benchmarks.findings.shared import compare, sweep
from dflsim import plots


def balanced_rates() -> None:
    compare(sweep("findings/balanced_rates"), "aggregator", ["accuracy"])


def balanced() -> Figure:
    compare(result := sweep("findings/balanced"), "method", ["accuracy", "bias"], ["update_gain"])
    compare(sweep("findings/balanced_sparse"), "method", ["accuracy", "bias"], ["update_gain"])
    compare(sweep("findings/balanced_graphs", train=False), "aggregator", ["bias"])
    return plots.influence(result)


def sparse_bias() -> None:
    compare(sweep("findings/sparse_bias"), "method", ["bias"], ["update_gain"])


STUDIES = balanced_rates, balanced, sparse_bias
