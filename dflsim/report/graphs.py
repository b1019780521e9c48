"""Draws a graph with its links' loss and its nodes' influence."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm
from matplotlib.font_manager import FontProperties
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from dflsim.errors import InputError
from dflsim.network.graph import Graph
from dflsim.network.topologies.changing import DEFAULT_RANGE
from dflsim.report.names import Names
from dflsim.report.sheet import Plot, Sheet, Size, rendered
from dflsim.report.style import SMALL, Style, font_size, key, literal
from dflsim.results.files import write_atomically
from dflsim.results.run import RunResult

Floats = NDArray[np.float64]

MOST_NAMED, MOST_RELAXED, MOST_ARROWS, MOST_LINKS = 30, 120, 400, 5000
PIVOTS = 40
AT_THE_START = "Nodes are where they start, and only those in range there are joined."
LOSS_COLOURS = LinearSegmentedColormap.from_list("loss", ["#b8c4cc", "#E69F00", "#a03000", "#200000"])
ATTACKER: Style = {"marker": "X", "color": "black", "markerfacecolor": "white", "linestyle": "none"}


def layout(graph: Graph) -> Floats:
    """The graph's own positions, or ones whose distances resemble the numbers of hops. Nothing is random."""
    count = len(graph.names)
    if graph.positions is not None:
        return graph.positions[:, :2]
    pivots = np.linspace(0, count - 1, count if count <= MOST_RELAXED else PIVOTS).astype(int)
    hops = csgraph.shortest_path(graph.adjacency(), "D", directed=False, unweighted=True, indices=pivots)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    if count <= MOST_RELAXED:
        distances = {node: dict(enumerate(row)) for node, row in enumerate(hops)}
        return np.array(list(nx.kamada_kawai_layout(nx.empty_graph(count), distances).values()))
    # Pivot MDS (Brandes and Pich, 2006), since force-directed layouts take minutes on thousands of nodes.
    squares = hops.T**2
    centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    points = np.linalg.svd(centred, full_matrices=False).U[:, :2]
    points /= np.abs(points).max()
    # Nodes that fall on one spot, such as a star's leaves, spread out on a sunflower's spiral.
    rank = pd.DataFrame(points.round(6)).groupby([0, 1]).cumcount().to_numpy()
    spiral = np.sqrt(rank / count) * np.exp(2.39996j * rank)
    return points + np.column_stack([spiral.real, spiral.imag])


def pairs_in_range(run: RunResult, points: Floats) -> NDArray[np.intp]:
    """Of moving nodes at these points."""
    reach = run.scenario["topology"]["range"] or DEFAULT_RANGE
    return KDTree(points).query_pairs(reach * (1 + 1e-12), output_type="ndarray")


def scale_bar(axes: Axes, extent: float) -> None:
    """Under the axes, and of a round length that is at most a third of the extent."""
    if extent > 0:
        power = 10.0 ** np.floor(np.log10(extent / 3))
        metres = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= extent / 3)
        place: Style = {"bbox_to_anchor": (1, 0), "bbox_transform": axes.transAxes, "borderpad": 0}
        font = FontProperties(size=font_size(share=SMALL))
        bar = AnchoredSizeBar(
            axes.transData,
            metres,
            f"{metres:,g} m",
            "upper right",
            frameon=False,
            fontproperties=font,
            **place,
        )
        axes.add_artist(bar).set_clip_on(False)


def _draw_links(axes: Axes, graph: Graph, points: Floats, loss: Floats, colours: ScalarMappable) -> None:
    count = len(loss)
    shown = np.linspace(0, count - 1, min(count, MOST_LINKS)).astype(int)
    start, end, colour = points[graph.sources[shown]], points[graph.targets[shown]], loss[shown]
    if count > MOST_ARROWS:
        ends = list(np.stack([start, end], 1))
        faint = float(np.clip(800 / count, 0.25, 0.9))
        axes.add_collection(LineCollection(ends, colors=colours.to_rgba(colour), lw=faint, alpha=faint))
    elif count:
        # Arrows stop short of the nodes and keep to their right, so that both directions show.
        length = np.linalg.norm(end - start, axis=1, keepdims=True)
        along, size = (end - start) / np.maximum(length, 1e-12), np.ptp(points, axis=0).max()
        gap = np.minimum(0.045 * size, length / 5)
        tails = start + along * gap + along[:, ::-1] * [1, -1] * gap / 5
        arrows = (*tails.T, *(along * (length - 2 * gap)).T)
        style: Style = {"angles": "xy", "scale_units": "xy", "scale": 1, "headwidth": 5, "width": 0.004}
        axes.quiver(*arrows, color=colours.to_rgba(colour), **style)


def _draw_nodes(
    axes: Axes, graph: Graph, points: Floats, nodes: pd.DataFrame, colours: ScalarMappable, panels: int
) -> None:
    count = len(graph.names)
    size = np.clip(400 / count**0.5, 3, 150) / (1.5 if panels == 1 else 2)
    fill = np.where(nodes[["relative"]].isna(), 0.75, colours.to_rgba(nodes["relative"].to_numpy()))
    fill[:, 3] = 1
    for marker, chosen in (("o", nodes["honest"].to_numpy()), ("X", ~nodes["honest"].to_numpy())):
        edge = 0.6 if count <= 300 else 0.1
        axes.scatter(
            points[chosen, 0],
            points[chosen, 1],
            size,
            fill[chosen],
            marker=marker,
            ec="black",
            lw=edge,
            zorder=3,
        )
    for name, point in zip(graph.names if count <= MOST_NAMED else [], points, strict=False):
        offset: Style = {"xytext": (0, size**0.5 / 2 + 1.5), "textcoords": "offset points"}
        offset["bbox"] = {"facecolor": "white", "alpha": 0.8, "pad": 0.5, "lw": 0}
        axes.annotate(
            literal(name, 20), point, **offset, ha="center", va="bottom", fontsize=font_size(share=0.8)
        )
    axes.set_aspect("equal", "datalim")
    axes.margins(0.1, 0.16)
    axes.set_axis_off()


def _figure(
    panels: list[tuple[str, Graph, pd.DataFrame]], notes: list[str], size: Size, names: Names
) -> Plot:
    """Each panel's frame has `honest` and `relative`, the influence as a multiple of an equal share."""
    sheet = Sheet([title for title, _, _ in panels], size, shared=False, aspect=0.8)
    every = pd.concat([nodes for _, _, nodes in panels])
    losses = ScalarMappable(Normalize(0, 1), LOSS_COLOURS)
    highest = np.nanmax([2, every["relative"].quantile(0.99)])
    influences = ScalarMappable(TwoSlopeNorm(1, 0, highest), "PRGn")
    layouts: dict[bytes, Floats] = {}
    for axes, (_, graph, nodes) in zip(sheet.axes, panels, strict=True):
        shape = np.r_[len(graph.names), graph.sources, graph.targets].tobytes()
        if graph.positions is not None:
            scale_bar(axes, np.ptp(graph.positions[:, :2], axis=0).max())
        if shape not in layouts or graph.positions is not None:
            layouts[shape] = layout(graph)
        _draw_links(axes, graph, layouts[shape], graph.loss, losses)
        _draw_nodes(axes, graph, layouts[shape], nodes, influences, len(panels))
    sheet.colour_bar(losses, names("Link loss"))
    if every["relative"].notna().any():
        sheet.colour_bar(
            influences, names("Influence / equal share"), open_ended=every["relative"].max() > highest
        )
        notes = [*notes, "Grey nodes have no known influence." * bool(every["relative"].isna().any())]
    if max(len(graph.sources) for _, graph, _ in panels) > MOST_LINKS:
        notes = [*notes, f"Only {MOST_LINKS:,} of the links are drawn."]
    return sheet.finish([] if every["honest"].all() else [("attacker", key(**ATTACKER))], notes)


def run_graphs(runs: list[tuple[str, RunResult]], notes: list[str], size: Size, names: Names) -> Plot:
    panels = []
    for title, run in runs:
        members = [*run.nodes["node"].astype(str), *(["server"] if run.scenario.get("server") else [])]
        sources, targets = (
            pd.Index(members).get_indexer(run.links[end].astype(str)) for end in ("source", "target")
        )
        loss = run.links["loss"].to_numpy(float)
        positions = run.nodes.filter([*"xyz"]).to_numpy(float) if {"x", "y"} <= {*run.nodes} else None
        if positions is not None and run.scenario["topology"]["kind"] == "mobile":
            near = pairs_in_range(run, positions) @ [len(members), 1]
            shown = np.isin(np.minimum(sources, targets) * len(members) + np.maximum(sources, targets), near)
            sources, targets, loss, notes = (
                sources[shown],
                targets[shown],
                loss[shown],
                [*notes, AT_THE_START],
            )
        graph = Graph.from_links(members, sources, targets, {"loss": loss}, positions)
        nodes = run.nodes.reindex(range(len(members)))
        marks = {"honest": nodes["honest"].ne(False), "relative": nodes["influence"] * len(run.nodes)}
        panels.append((title, graph, pd.DataFrame(marks)))
    return _figure(panels, notes, size, names)


def draw_graph(graph: Graph, loss: Floats, path: Path) -> None:
    """Writes a picture of the graph, with each link coloured by its `loss`."""
    path = Path(path)
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: a picture's name must end in .png, .pdf or .svg")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}")
    shown = graph.contacts.links_at(0) if graph.contacts and graph.motion else slice(None)
    ends = graph.sources[shown], graph.targets[shown]
    lossy = Graph.from_links(graph.names, *ends, {"loss": loss[shown]}, graph.positions)
    nodes = pd.DataFrame({"honest": True, "relative": np.nan}, range(len(graph.names)))
    title = f"{len(nodes):,} nodes, {len(loss):,} directed links"
    figure = _figure([(title, lossy, nodes)], [AT_THE_START] * bool(graph.motion), 5, Names())
    figure.draw_caption()
    write_atomically(path, rendered(figure, path.suffix[1:]))
