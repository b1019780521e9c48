"""A figure of panels, with a legend and a note under them."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from dflsim.report.style import NORMAL, SMALL, literal

DPI = 200
LETTER, LINE = 0.062, 0.135
"""Inches that a letter and a line of small text take."""
LABEL_LETTERS = 30


class Sheet:
    """Lengths are in inches. The layout is worked out here, since matplotlib's takes longer than drawing."""

    def __init__(
        self,
        titles: Sequence[str],
        *,
        shared: bool = True,
        columns: int | None = None,
        aspect: float = 0.72,
    ) -> None:
        count = len(titles)
        self._columns = min(count, columns or (2 if count == 4 else 3 if count <= 9 else 4))
        self._width = {1: 4.6, 2: 2.9}.get(self._columns, 2.15)
        self._height, self._shared = self._width * aspect, shared
        self._left, self._below = 0.7, 0.5
        self._titles = [literal(title, int(self._width / 0.068)) for title in titles]
        self._bars: list[Axes] = []
        self._labels = "", ""
        self.figure = Figure(facecolor="white")
        self.axes: list[Axes] = []
        for _ in titles:
            first = self.axes[0] if shared and self.axes else None
            self.axes.append(self.figure.add_axes((0, 0, 1, 1), sharex=first, sharey=first))
        for axes in self.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=SMALL, length=2.5)
            axes.locator_params(nbins=5)
            axes.grid(color="#e8e8e8", linewidth=0.6)
            axes.set_axisbelow(True)

    def label(self, x: str, y: str) -> None:
        """For all panels."""
        self._labels = literal(x), literal(y, LABEL_LETTERS)

    def rows(self, names: Sequence[str]) -> None:
        """Names the rows 0, 1, ... from the top."""
        labels = [literal(name, LABEL_LETTERS) for name in names]
        lines = [label.splitlines() or [""] for label in labels]
        self.axes[0].set_yticks(range(len(names)), labels)
        self.axes[0].set_ylim(len(names) - 0.4, -0.6)
        self._left = 0.3 + LETTER * max(len(line) for each in lines for line in each)
        self._height = max(0.9, len(names) * (0.09 + LINE * max(map(len, lines))))

    def columns(self, names: Sequence[str]) -> None:
        """Names the columns 0, 1, ..., at a slant if they would touch."""
        labels = [literal(name, LABEL_LETTERS) for name in names]
        longest = LETTER * max(len(line) for label in labels for line in label.splitlines() or [""])
        self.axes[0].set_xticks(range(len(names)), labels)
        self.axes[0].set_xlim(-0.5, len(names) - 0.5)
        if longest > self._width / len(names) + 0.03:
            self._below += 0.7 * longest
            self._left = max(self._left, 0.75 * longest - self._width / len(names) / 2 + 0.1)
            for axes in self.axes:
                for label in axes.get_xticklabels():
                    label.set(rotation=45, ha="right", rotation_mode="anchor")

    def colour_bar(self, colours: ScalarMappable, label: str, open_ended: bool = False) -> None:
        axes = self.figure.add_axes((0, 0, 1, 1))
        bar = self.figure.colorbar(colours, axes, extend="max" if open_ended else "neither")
        bar.set_label(label, fontsize=NORMAL)
        axes.tick_params(labelsize=SMALL)
        self._bars.append(axes)

    def finish(self, legend: Mapping[str, Artist] | None = None, notes: Iterable[str] = ()) -> Figure:
        framed = self.axes[0].axison
        left, below = (self._left, self._below) if framed else (0.15, 0.1)
        across = 0.7 if framed and not self._shared else 0.25
        between = below if not self._shared or len(self.axes) % self._columns else 0.1
        above = 0.14 + 0.15 * max(len(title.splitlines()) for title in self._titles)
        rows = math.ceil(len(self.axes) / self._columns)
        right = left + self._columns * (self._width + across) - across
        width = right + 0.25 + 0.8 * len(self._bars)

        note = literal(" ".join(filter(None, notes)), int((width - 0.3) / 0.055))
        foot = 0.08 + 0.125 * len(note.splitlines())
        bottom = foot + self._legend(legend or {}, width, foot) + below
        step = self._height + above + between
        height = bottom + rows * step - between
        self.figure.set_size_inches(width, height)
        inches = np.array([width, height, width, height])
        for index, (axes, title) in enumerate(zip(self.axes, self._titles, strict=True)):
            row, column = divmod(index, self._columns)
            corner = left + column * (self._width + across), bottom + (rows - 1 - row) * step
            axes.set_position(tuple(np.array([*corner, self._width, self._height]) / inches))
            # With y given, matplotlib does not measure every label to place the title.
            axes.set_title(title, fontsize=8, y=1, pad=5)
            self._name_axes(axes, lowest=index + self._columns >= len(self.axes), leftmost=column == 0)
        for index, axes in enumerate(self._bars):
            box = right + 0.15 + 0.8 * index, height - above - self._height, 0.12, self._height
            axes.set_position(tuple(np.array(box) / inches))
        if note:
            self.figure.text(0.15 / width, 0.06 / height, note, fontsize=SMALL, color="#444444", va="bottom")
        return self.figure

    def _name_axes(self, axes: Axes, lowest: bool, leftmost: bool) -> None:
        if self._shared:
            axes.tick_params(labelbottom=lowest, labelleft=leftmost)
            axes.xaxis.offsetText.set_visible(lowest)
            axes.yaxis.offsetText.set_visible(leftmost)
            axes.set(xlabel=self._labels[0] * lowest, ylabel=self._labels[1] * leftmost)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set_fontsize(NORMAL)
            axis.offsetText.set_fontsize(SMALL)

    def _legend(self, entries: Mapping[str, Artist], width: float, foot: float) -> float:
        """Returns its height."""
        if not entries:
            return 0
        labels = [literal(label, 60) for label in entries]
        longest = max(len(line) for label in labels for line in label.splitlines())
        rows = math.ceil(len(labels) / max(1, int(width / (0.65 + 0.068 * longest))))
        legend = self.figure.legend(
            list(entries.values()),
            ["-"] * len(labels),
            loc="lower center",
            bbox_to_anchor=(width / 2, foot),
            bbox_transform=self.figure.dpi_scale_trans,
            ncols=math.ceil(len(labels) / rows),
            fontsize=8,
            frameon=False,
            handlelength=3,
            borderaxespad=0,
        )
        # Set afterwards, since older matplotlib hides labels that start with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        return 0.1 + 0.17 * (rows + sum(label.count("\n") for label in labels))


def spans_decades(values: ArrayLike, ratio: float = 30) -> bool:
    """Whether the positive values are better shown on a log scale."""
    values = np.asarray(values, float)
    positive = values[np.isfinite(values) & (values > 0)]
    return bool(len(positive) and positive.max() > ratio * positive.min())


def scale_axis(axes: Axes, which: str, metric: str, log: bool = False) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    if log:
        axes.set(**{f"{which}scale": "log"})
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    elif metric.startswith("round"):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    if metric.startswith("bytes"):
        axis.set_major_formatter(EngFormatter(sep=""))


def rendered(figure: Figure, file_format: str) -> bytes:
    """Publishers refuse matplotlib's default, Type 3 fonts."""
    file = io.BytesIO()
    with mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=file_format, dpi=DPI)
    return file.getvalue()
