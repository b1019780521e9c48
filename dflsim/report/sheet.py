"""A figure of panels under a legend, as wide as a paper's column or page."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import (
    EngFormatter,
    Formatter,
    LogFormatterSciNotation,
    LogLocator,
    MaxNLocator,
    NullLocator,
)
from numpy.typing import ArrayLike

from dflsim.errors import InputError
from dflsim.report.latex import escaped
from dflsim.report.names import is_percent
from dflsim.report.style import SMALL, font_size, literal, preferred

Size = Literal["column", "page"] | float | None

WIDTHS = {"column": 3.4, "page": 7.0}
"""In inches, as all lengths are here."""
NARROWEST_PANEL, TALLEST_PANEL = 1.6, 2.2
LETTER, LINE = 0.58 / 72, 1.25 / 72
"""What a letter and a line take for each point of their font."""


class Plot(Figure):
    """A matplotlib figure with a `caption`, which says what it rests on and is not drawn."""

    caption = ""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Embeds TrueType fonts, since publishers refuse matplotlib's default, Type 3."""
        # PdfPages embeds its fonts when it is closed, and the text must be written for the same type.
        fonts: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with mpl.rc_context(fonts):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows a figure by itself only once pyplot has been used."""
        self.savefig(file := io.BytesIO(), format="png", dpi=preferred("figure.dpi", 150))
        return file.getvalue()

    def to_latex(self, file: str, title: str = "") -> str:
        """A float that shows the saved `file` at its true size, over the title and the caption."""
        kind = "figure*" if self.get_figwidth() > WIDTHS["column"] else "figure"
        caption = escaped(f"{title} {self.caption}".strip())
        lines = [r"\centering", rf"\includegraphics{{{file}}}", rf"\caption{{{caption}}}"]
        return "\n".join([rf"\begin{{{kind}}}", *lines, rf"\end{{{kind}}}", ""])

    def draw_caption(self) -> None:
        """For a picture that has no page around it."""
        size = font_size(share=SMALL)
        self.supxlabel(literal(self.caption, int(self.get_figwidth() / (LETTER * size))), fontsize=size)


def _width(size: Size, panels: int) -> float:
    if size is None:
        return float(preferred("figure.figsize", [WIDTHS["column" if panels == 1 else "page"]])[0])
    if isinstance(size, str) and size in WIDTHS:
        return WIDTHS[size]
    if isinstance(size, int | float) and NARROWEST_PANEL <= size <= 50:
        return size
    raise InputError(f"size: must be column, page, or from {NARROWEST_PANEL} to 50 inches, not {size!r}")


def _inches(texts: Iterable[str], size: float) -> float:
    """The width of the longest line."""
    lines = [line for text in texts for line in text.splitlines() if line]
    font = FontProperties(size=size)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)
    return float(max(widths, default=0)) / 72


class Sheet:
    """The width is fixed, and the height follows from what the panels and the legend need."""

    def __init__(
        self,
        titles: Sequence[str],
        size: Size = None,
        *,
        shared: bool = True,
        columns: int | None = None,
        aspect: float = 0.68,
    ) -> None:
        count, self._width, self._shared = len(titles), _width(size, len(titles)), shared
        self._height = preferred("figure.figsize", [None, None])[1] if size is None else None
        self._text, self._ticks = font_size("axes.labelsize"), font_size("xtick.labelsize", SMALL)
        room = max(1, int(self._width / NARROWEST_PANEL / max(1, self._text / 9)))
        wanted = columns or (2 if count == 4 else 3 if count <= 9 else 4)
        self._columns = min(count, wanted if wanted <= room else 1 if count == 3 else room)
        self.panel_width = (self._width - 0.5) / self._columns - (0.1 if shared else 0.35)
        self._panel_height = float(np.clip(aspect * self.panel_width, 1.15, aspect / 0.68 * TALLEST_PANEL))
        if self._columns == 1 and count > 1:
            self._panel_height *= 0.7
        self._titles, self._labels = titles, ("", "")
        self._below = LINE * (self._text + self._ticks) + 0.15
        self.figure = Plot(layout="constrained")
        grid = self.figure.add_gridspec(math.ceil(count / self._columns), self._columns)
        self.axes: list[Axes] = []
        for index in range(count):
            first = self.axes[0] if shared and self.axes else None
            self.axes.append(self.figure.add_subplot(grid[index], sharex=first, sharey=first))
            _dress(self.axes[-1])

    def label(self, x: str, y: str) -> None:
        """For all panels."""
        self._labels = x, y

    def rows(self, names: Sequence[str]) -> None:
        """Names the rows 0, 1, ... from the top."""
        labels = [literal(name, int(min(1.7, self._width / 3) / (LETTER * self._ticks))) for name in names]
        self.axes[0].set_yticks(range(len(names)), labels)
        self.axes[0].set_ylim(len(names) - 0.4, -0.6)
        self.panel_width -= (_inches(labels, self._ticks) - 0.3) / self._columns
        lines = max(label.count("\n") + 1 for label in labels)
        self._panel_height = max(0.7, len(names) * (0.09 + LINE * self._ticks * lines))

    def columns(self, names: Sequence[str]) -> None:
        """Names the columns 0, 1, ..., at a slant if they would touch."""
        labels = [literal(name, 30) for name in names]
        self.axes[0].set_xticks(range(len(names)), labels)
        self.axes[0].set_xlim(-0.5, len(names) - 0.5)
        if (longest := _inches(labels, self._ticks)) > self.panel_width / len(names) - 0.04:
            self._below += 0.7 * longest
            for axes in self.axes:
                for label in axes.get_xticklabels():
                    label.set(rotation=45, ha="right", rotation_mode="anchor")

    def colour_bar(self, colours: ScalarMappable, label: str, open_ended: bool = False) -> Axes:
        """Under the panels, where it takes none of their width."""
        bar = self.figure.colorbar(
            colours,
            ax=self.axes,
            location="bottom",
            aspect=40,
            pad=0.02,
            shrink=min(0.9, 3 / self._width),
            extend="max" if open_ended else "neither",
        )
        bar.set_label(literal(label), fontsize=self._text)
        bar.ax.tick_params(labelsize=self._ticks)
        self._below += 0.45
        return bar.ax

    def finish(self, legend: Iterable[tuple[str, Artist]], notes: Iterable[str]) -> Plot:
        size = font_size("axes.titlesize")
        titles = [literal(title, max(8, int(self.panel_width / (LETTER * size)))) for title in self._titles]
        for index, (axes, title) in enumerate(zip(self.axes, titles, strict=True)):
            # With y given, matplotlib does not measure every label to place the title.
            axes.set_title(title, fontsize=size, y=preferred("axes.titley", 1))
            self._name_axes(axes, index + self._columns >= len(self.axes), index % self._columns == 0)
        above = 0.1 + LINE * size * max(len(title.splitlines()) for title in titles)
        between = 0 if self._shared or not self.axes[0].axison else 0.35
        rows = math.ceil(len(self.axes) / self._columns)
        height = rows * (above + self._panel_height + between) - between + self._below
        height += self._legend(list(legend))
        self.figure.set_size_inches(self._width, self._height or height)
        self.figure.caption = " ".join(dict.fromkeys(filter(None, notes)))
        return self.figure

    def _name_axes(self, axes: Axes, lowest: bool, leftmost: bool) -> None:
        x, y = axes.get_xlabel(), axes.get_ylabel()
        if self._shared:
            axes.tick_params(labelbottom=lowest, labelleft=leftmost)
            x, y = self._labels[0] if lowest else "", self._labels[1] if leftmost else ""
        for axis, text, room, shown in (
            (axes.xaxis, x, self.panel_width, lowest),
            (axes.yaxis, y, self._panel_height, leftmost),
        ):
            letters = max(8, int((room + 0.2) / (LETTER * self._text)))
            axis.set_label_text(literal(text, letters), fontsize=self._text)
            axis.offsetText.set(fontsize=self._ticks, visible=shown or not self._shared)

    def _legend(self, entries: list[tuple[str, Artist]]) -> float:
        """Takes as many columns as fit, and returns its height."""
        if not entries:
            return 0
        size, handle = font_size("legend.fontsize", SMALL), preferred("legend.handlelength", 2.4)
        gap, spacing = preferred("legend.handletextpad", 0.5), preferred("legend.columnspacing", 1.2)
        labels = [literal(label, int((self._width - 0.7) / (LETTER * size))) for label, _ in entries]
        widths = [_inches([label], size) + (handle + gap + spacing) * size / 72 for label in labels]
        for rows in range(1, len(labels) + 1):
            columns = np.array_split(widths, math.ceil(len(labels) / rows))
            if sum(map(max, columns)) <= self._width - 0.05:
                break
        inside = preferred("legend.loc", None)
        legend = (self.figure if inside is None else self.axes[0]).legend(
            [sample for _, sample in entries],
            ["-"] * len(labels),
            loc="outside upper center" if inside is None else inside,
            ncols=len(columns) if inside is None else 1,
            fontsize=size,
            frameon=preferred("legend.frameon", False),
            handlelength=handle,
            handletextpad=gap,
            columnspacing=spacing,
            borderaxespad=preferred("legend.borderaxespad", 0.1),
        )
        # Set afterwards, since older matplotlib hides labels that start with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        lines = rows + sum(label.count("\n") for label in labels)
        return 0.1 + 1.25 * LINE * size * lines if inside is None else 0


def _dress(axes: Axes) -> None:
    for side in ("top", "right"):
        axes.spines[side].set_visible(preferred(f"axes.spines.{side}", False))
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        length = preferred(f"{name}tick.major.size", 2.5)
        axis.set_tick_params(labelsize=font_size(f"{name}tick.labelsize", SMALL), length=length)
    axes.locator_params(nbins=5)
    axes.tick_params(grid_color=preferred("grid.color", "#e8e8e8"))
    axes.set_axisbelow(preferred("axes.axisbelow", True))


def spans_decades(values: ArrayLike, ratio: float = 30) -> bool:
    """Whether the positive values are better shown on a log scale."""
    values = np.asarray(values, float)
    positive = values[np.isfinite(values) & (values > 0)]
    return bool(len(positive) and positive.max() > ratio * positive.min())


def _percent(share: float, position: float) -> str:
    return Formatter.fix_minus(f"{round(100 * share, 9):zg}")


def scale_axis(axes: Axes, which: str, metric: str, log: bool = False) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    if log:
        axes.set(**{f"{which}scale": "log"})
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
        is_plain = low > 1e-4 and high < 1e4
        every_tick = LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
        axis.set_major_formatter("{x:g}" if is_plain else every_tick)
        axis.set_minor_locator(NullLocator())
    elif metric.startswith("round"):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    if metric.startswith("bytes"):
        axis.set_major_formatter(EngFormatter(sep=""))
    elif is_percent(metric):
        axis.set_major_formatter(_percent)


def rendered(figure: Plot, file_format: str) -> bytes:
    """The layout takes as long as the drawing, so it is kept for the next format."""
    file = io.BytesIO()
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(file, format=file_format, dpi=preferred("savefig.dpi", 200))
    return file.getvalue()
