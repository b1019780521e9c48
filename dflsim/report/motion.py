"""An animation of moving nodes."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from dflsim.report.details import examples
from dflsim.report.graphs import pairs_in_range, scale_bar
from dflsim.report.study import Study
from dflsim.report.style import COLOURS, font_size
from dflsim.results.run import RunResult

FRAMES_PER_SECOND, TRAIL_FRAMES = 8, 4
INCHES, DOTS_PER_INCH = 3.4, 132


class Film(FuncAnimation):
    """A matplotlib animation with a `caption`."""

    caption = ""

    def gif(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "film.gif"), PillowWriter(FRAMES_PER_SECOND), dpi=DOTS_PER_INCH)
            return path.read_bytes()

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def _obstacle(run: RunResult) -> str | None:
    return None if len(run.positions) else "it needs moving nodes, and at most 300 of them"


def film(study: Study) -> Film:
    """Methods under one seed move alike, so one run stands for all."""
    runs, notes = examples(study, _obstacle)
    run = next(iter(runs.values()))
    table = run.positions
    frames, times = pd.factorize(table["time"])
    axes_of_space = [axis for axis in "xyz" if axis in table]
    points = np.full((len(times), len(run.nodes), len(axes_of_space)), np.nan)
    points[frames, pd.Index(run.nodes["node"]).get_indexer(table["node"])] = table[axes_of_space]

    figure = Figure((INCHES, INCHES))
    axes = figure.add_axes((0.02, 0.08, 0.96, 0.84))
    axes.update_datalim(table[["x", "y"]].to_numpy(float))
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    links = axes.add_collection(LineCollection([], colors="#E69F00", lw=0.9))
    trails = axes.add_collection(LineCollection([], colors=COLOURS[0], lw=1.5, alpha=0.3))
    (dots,) = axes.plot([], [], "o", color=COLOURS[0], ms=np.clip(25 / len(run.nodes) ** 0.5, 2, 5))
    axes.autoscale_view()
    scale_bar(axes, np.ptp(table[["x", "y"]].to_numpy(float), axis=0).max())
    clock = figure.text(0.02, 0.95, "", fontsize=font_size())
    digits = max(0, int(np.ceil(-np.log10(np.diff(times).min(initial=1)))))

    def draw(frame: int) -> list[Artist]:
        here = points[frame]
        there = here[~np.isnan(here[:, 0])]
        links.set_segments(there[pairs_in_range(run, there), :2])  # type: ignore[attr-defined]
        trails.set_segments(points[max(0, frame - TRAIL_FRAMES) : frame + 1, :, :2].swapaxes(0, 1))  # type: ignore[attr-defined]
        dots.set_data(there[:, 0], there[:, 1])
        clock.set_text(f"{times[frame]:,.{digits}f} s")
        return [links, trails, dots, clock]

    made = Film(figure, draw, len(times), interval=1000 / FRAMES_PER_SECOND)
    part = f"The first {times[-1]:,.{digits}f} of {run.summary['time']:,g} s."
    cut = not np.isclose(times[-1], run.summary["time"])
    made.caption = " ".join(filter(None, ["Lines join the nodes that are in range.", part * cut, notes[0]]))
    return made
