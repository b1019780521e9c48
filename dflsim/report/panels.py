"""Panels that each show one run's nodes or links."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from dflsim.report.graphs import ATTACKER
from dflsim.report.names import Names, is_percent, unknown
from dflsim.report.sheet import Sheet, rendered, scale_axis, spans_decades
from dflsim.report.style import Look, Style, key, literal
from dflsim.results.own_files import OwnFiles
from dflsim.results.run import RunResult

Legend = dict[str, Artist]

MOST_VECTOR_POINTS, FOLLOWED_LINKS, MOST_TEETH = 2000, 4, 25
AXIS_LETTERS, NAME_LETTERS = 36, 11
"""How many letters fit along the narrowest panel, and how many of them one node's name may take."""
GUIDE: Style = {"color": "#555555", "linestyle": "--", "lw": 0.9}


@dataclass(frozen=True)
class Panel:
    table: str
    column: str
    """The panel is left out where this column of the table is unknown."""
    x: str
    y: str
    draw: Callable[[Axes, RunResult, Look], Legend]
    note: str = ""

    def name_axes(self, axes: Axes, names: Names) -> None:
        axes.set(xlabel=names(self.x), ylabel=names(self.y))
        if is_percent(self.y):
            scale_axis(axes, "y", self.y)

    def obstacle(self, run: RunResult) -> str | None:
        if getattr(run, self.table)[self.column].notna().any():
            return None
        return unknown("bias" if self.column == "influence" else self.column)


def bias_line(run: RunResult) -> str:
    """Bias never comes alone: nodes that never mix can score 0."""
    bias, distance = (run.summary.get(name) for name in ("bias", "consensus_distance"))
    if bias is None:
        return ""
    return f"bias {bias:.3f}\nconsensus distance {'unknown' if distance is None else f'{distance:.3g}'}"


def _dots(axes: Axes, x: np.ndarray | pd.Series, y: pd.Series, look: Look) -> None:
    size, many = float(np.clip(50 / np.sqrt(len(y) + 1), 1.5, 5)), len(y) > MOST_VECTOR_POINTS
    axes.update_datalim([(0, 0)])
    axes.plot(x, y, **Style(look.point, ms=size, mew=0, alpha=0.5 if many else 0.85, rasterized=many))


def _name_nodes(axes: Axes, names: pd.Series) -> None:
    """Ticks bear the nodes' names, never their positions, for as many nodes as there is room."""
    half = NAME_LETTERS // 2
    labels = [
        name if len(name) <= NAME_LETTERS else f"{name[:half]}…{name[-half:]}" for name in map(str, names)
    ]
    stride = math.ceil(len(labels) / (AXIS_LETTERS // (max(map(len, labels)) + 1)))
    axes.set_xticks(range(0, len(labels), stride), [literal(label) for label in labels[::stride]])


def _per_node(axes: Axes, run: RunResult, look: Look, column: str) -> Legend:
    honest, values = run.nodes["honest"].to_numpy(bool), run.nodes[column]
    _dots(axes, np.flatnonzero(honest), values[honest], look)
    axes.plot(np.flatnonzero(~honest), values[~honest], **ATTACKER, ms=6 if len(honest) < 100 else 3, mew=0.6)
    _name_nodes(axes, run.nodes["node"])
    return {} if honest.all() else {"attacker": key(**ATTACKER)}


def _influence(axes: Axes, run: RunResult, look: Look) -> Legend:
    by_data = run.scenario["record"]["bias_against"] == "data"
    fair = (run.nodes["honest"] * (run.nodes["samples"] if by_data else 1.0)).to_numpy(float)
    if np.isnan(fair).any():
        return _per_node(axes, run, look, "influence")
    axes.stairs(fair / fair.sum(), np.arange(len(fair) + 1) - 0.5, baseline=None, zorder=3, **GUIDE)
    return {"fair share": key(**GUIDE)} | _per_node(axes, run, look, "influence")


def _node_accuracy(axes: Axes, run: RunResult, look: Look) -> Legend:
    axes.set_ylim(-0.03, 1.03)
    return _per_node(axes, run, look, "accuracy")


def _class_accuracy(axes: Axes, run: RunResult, look: Look) -> Legend:
    accuracy = run.classes["accuracy"].to_numpy(float).reshape(len(run.nodes), -1)
    axes.imshow(accuracy.T, vmin=0, vmax=1, aspect="auto", origin="lower", interpolation="nearest")
    axes.grid(False)
    axes.yaxis.set_major_locator(MaxNLocator(10, integer=True))
    _name_nodes(axes, run.nodes["node"])
    attackers = np.flatnonzero(~run.nodes["honest"].to_numpy(bool))
    if not len(attackers):
        # The layout would make room for an empty, unclipped line at the figure's corner.
        return {}
    axes.plot(
        attackers, np.ones(len(attackers)), **ATTACKER, transform=axes.get_xaxis_transform(), clip_on=False
    )
    return {"attacker": key(**ATTACKER)}


def accuracy_scale() -> ScalarMappable:
    return ScalarMappable(Normalize(0, 1))


def _link_weights(axes: Axes, run: RunResult, look: Look) -> Legend:
    attackers = run.nodes["node"][~run.nodes["honest"].astype(bool)]
    lies = run.links["source"].isin(attackers)
    _dots(axes, run.links["delivered"][~lies], run.links["weight"][~lies], look)
    axes.set_xlim(-0.03, 1.03)
    size = 5 if len(lies) < 300 else 2
    axes.plot(run.links["delivered"][lies], run.links["weight"][lies], **ATTACKER, ms=size, mew=0.5)
    return {"link from an attacker": key(**ATTACKER)} if lies.any() else {}


def _estimates(axes: Axes, run: RunResult, look: Look) -> Legend:
    history = run.link_history.dropna(subset="q_hat")
    links = history.groupby(["source", "target"], sort=False)
    ranked = links["delivered"].last().sort_values().index
    chosen = np.unique(np.linspace(0, len(ranked) - 1, FOLLOWED_LINKS).round().astype(int))
    for shade, link in enumerate(ranked[chosen]):
        rows, colour = links.get_group(link), colormaps["viridis"](shade / FOLLOWED_LINKS)
        axes.plot(rows["time"], rows["q_hat"], color=colour, marker="." if len(rows) < 20 else "")
        axes.plot(rows["time"], rows["delivered"], **Style(GUIDE, color=colour))
    return {"estimate": key(color=GUIDE["color"]), "share of chunks delivered so far": key(**GUIDE)}


def _band(axes: Axes, rows: pd.DataFrame, look: Look, columns: tuple[str, str, str], meaning: str) -> Legend:
    middle, low, high = (rows[column] for column in columns)
    axes.plot(rows["time"], middle, **look.line, markevery=max(1, len(rows) // 10))
    if (low == high).all():
        return {}
    axes.fill_between(rows["time"], low, high, color=look.colour, alpha=0.18, lw=0)
    return {meaning: key(color=GUIDE["color"], alpha=0.25, lw=7, solid_capstyle="butt")}


def _ages(axes: Axes, run: RunResult, look: Look) -> Legend:
    columns = "recent_chunk_aoi", "recent_chunk_aoi_p10", "recent_chunk_aoi_p90"
    axes.update_datalim([(0, 0)])
    return _band(axes, run.metrics[run.metrics["time"] > 0], look, columns, "AoI: middle 80% of the links")


def _sawtooth(axes: Axes, run: RunResult, look: Look) -> Legend:
    """Of the recorded link with the most deliveries. An age starts at 0, and grows with time between them."""
    (source, target), rows = max(run.sawtooth.groupby(["source", "target"]), key=lambda link: len(link[1]))
    end = rows["time"].iloc[MOST_TEETH] if len(rows) > MOST_TEETH else run.summary["time"]
    times, legend = np.r_[0, rows["time"][:MOST_TEETH], end], Legend()
    for column, meaning, style in (
        ("age", "newest message", Style(GUIDE, lw=0.7)),
        ("chunk_age", "mean over chunks", Style(look.line, marker="", linestyle="-")),
    ):
        if np.isfinite(lows := np.r_[0, rows[column][:MOST_TEETH]]).all():
            axes.plot(times.repeat(2)[1:-1], np.column_stack([lows, lows + np.diff(times)]).ravel(), **style)
            legend[f"{meaning}, {source} to {target}"] = key(**Style(style, color=GUIDE["color"]))
    return legend


def _accuracy(axes: Axes, run: RunResult, look: Look) -> Legend:
    columns = "accuracy", "accuracy_min", "accuracy_max"
    return _band(axes, run.metrics, look, columns, "accuracy: worst to best honest node")


def _loss(axes: Axes, run: RunResult, look: Look) -> Legend:
    axes.plot(run.metrics["time"], run.metrics["loss"], **Style(look.line, marker=""))
    scale_axis(axes, "y", "loss", spans_decades(run.metrics["loss"]))
    return {}


def _traffic(axes: Axes, run: RunResult, look: Look) -> Legend:
    axes.plot(run.metrics["time"], run.metrics["bytes_sent"], color=look.colour)
    axes.plot(run.metrics["time"], run.metrics["bytes_delivered"], color=look.colour, linestyle=":")
    scale_axis(axes, "y", "bytes_sent")
    return {"bytes delivered": key(color=look.colour, linestyle=":")}


ACCURACY = Panel("metrics", "accuracy", "time", "accuracy", _accuracy)
LOSS = Panel("metrics", "loss", "time", "loss", _loss)
TRAFFIC = Panel("metrics", "bytes_sent", "time", "bytes_sent", _traffic)
AGES = Panel("metrics", "recent_chunk_aoi", "time", "recent_chunk_aoi", _ages)
SAWTOOTH = Panel("sawtooth", "age", "time", "age", _sawtooth, f"Up to its first {MOST_TEETH} deliveries.")
INFLUENCE = Panel("nodes", "influence", "node", "influence", _influence)
NODE_ACCURACY = Panel("nodes", "accuracy", "node", "accuracy", _node_accuracy)
CLASS_ACCURACY = Panel("classes", "accuracy", "node", "class", _class_accuracy)
LINK_WEIGHTS = Panel("links", "weight", "delivered", "weight", _link_weights)
ESTIMATES = Panel(
    "link_history",
    "q_hat",
    "time",
    "q_hat",
    _estimates,
    f"Each colour is one of up to {FOLLOWED_LINKS} followed links, from the worst to the best.",
)


def plot_run(result: RunResult, folder: Path) -> Path:
    """Writes plot.png: up to four panels, with the most telling of what the run measured."""
    learning = LOSS if ACCURACY.obstacle(result) else ACCURACY
    wanted = learning, AGES, INFLUENCE, LINK_WEIGHTS, NODE_ACCURACY, TRAFFIC
    panels = [panel for panel in wanted if not panel.obstacle(result)][:4]
    sheet = Sheet([bias_line(result) if panel is INFLUENCE else "" for panel in panels], "page", shared=False)
    legend, names = Legend(), Names()
    for axes, panel in zip(sheet.axes, panels, strict=True):
        legend |= panel.draw(axes, result, Look.numbered(0))
        panel.name_axes(axes, names)
    method = " + ".join(map(names.value, kinds_of(result)))
    about = f"{method}, {len(result.nodes):,} nodes, seed {result.scenario['seed']}"
    figure = sheet.finish(legend.items(), [f"{about}: {result.summary['status']}."])
    figure.draw_caption()
    own = OwnFiles(folder, "plot")
    name = own.free_name("plot.png")
    own.replace_all({name: rendered(figure, "png")})
    return folder / name


def kinds_of(run: RunResult) -> list[str]:
    """Those that make up its method."""
    kinds = [run.scenario[section]["kind"] for section in ("aggregator", "compression")]
    return [str(kind) for kind in kinds if kind != "none"]
