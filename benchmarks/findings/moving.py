"""DFL-AA among moving nodes."""

import numpy as np
from matplotlib.figure import Figure

import dflsim
from benchmarks.findings.shared import compare, on_fresh_seeds, with_figure
from dflsim import plots


def delivered(run: dflsim.RunResult) -> float:
    """The share of the chunks of all messages that were begun."""
    links = run.links.dropna(subset="delivered")
    return float(np.average(links["delivered"], weights=links["messages"]))


def moving() -> Figure:
    result = with_figure(on_fresh_seeds("findings/moving", range(10)), "delivered", delivered)
    compare(result, "method", ["accuracy", "bias"], ["delivered", "network_aoi"])
    compare(result, "topology.mobility.speed", ["accuracy"])
    return plots.paired(result)


STUDIES = (moving,)
