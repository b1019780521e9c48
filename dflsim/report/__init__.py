"""Reports and plots. `dflsim.report.plots` has each figure as a function."""

import os
from pathlib import Path

from dflsim.report.contents import contents
from dflsim.report.graphs import draw_graph
from dflsim.report.page import write_page
from dflsim.report.panels import plot_run
from dflsim.results.run import RunResult
from dflsim.results.sweep import MANIFEST, SweepResult

__all__ = ["draw_graph", "plot_run", "write_report"]


def write_report(folder: str | os.PathLike[str]) -> Path:
    """Writes report.html into a run's or a sweep's folder, and its figures and tables into report/ there."""
    folder = Path(folder)
    result = SweepResult.load(folder) if (folder / MANIFEST).exists() else RunResult.load(folder)
    return write_page(folder, contents(result))
