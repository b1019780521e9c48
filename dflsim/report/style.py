"""How methods and text look. Whatever the user has changed in matplotlib's rcParams comes first."""

import textwrap
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from dflsim.report.latex import escaped

Style = dict[str, Any]

OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Their palette for colour-blind readers, without its yellow, which is faint on white."""
COLOURS = (*OKABE_ITO, "#882255", "#888888", "#332288")
MARKERS = ("o", "s", "^", "D", "v", "P", "<", "*", ">", "d", "p")
DASHES = ("-", "--", "-.", ":")
SMALL = 7 / 8
"""The size of ticks and legends, as a share of that of other text."""


def preferred(name: Any, ours: Any) -> Any:
    """The rcParam if the user has changed it, and otherwise our choice."""
    return ours if mpl.rcParams[name] == mpl.rcParamsDefault[name] else mpl.rcParams[name]


def font_size(name: str = "font.size", share: float = 1) -> float:
    """In points. Ours is a share of `font.size`, and that is 8, the size of a paper's captions."""
    return FontProperties(size=preferred(name, share * preferred("font.size", 8))).get_size_in_points()


def literal(text: object, width: int = 200) -> str:
    """Wrapped, and with nothing that matplotlib or its LaTeX would take for a command."""
    lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in str(text).splitlines()]
    wrapped = "\n".join(lines)
    if mpl.rcParams["text.usetex"]:
        return "\n".join(map(escaped, wrapped.splitlines()))
    return wrapped.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else wrapped


@dataclass(frozen=True)
class Look:
    colour: Any
    marker: Any = "o"
    dash: Any = "-"

    @classmethod
    def numbered(cls, index: int) -> Look:
        """Our three lists differ in length, so 220 looks pass before one comes again."""
        cycles = {"color": COLOURS, "marker": MARKERS, "linestyle": DASHES}
        cycles |= preferred("axes.prop_cycle", cycler(color=COLOURS)).by_key()
        colours, markers, dashes = cycles["color"], cycles["marker"], cycles["linestyle"]
        return cls(colours[index % len(colours)], markers[index % len(markers)], dashes[index % len(dashes)])

    @property
    def line(self) -> Style:
        sizes = {"ms": preferred("lines.markersize", 3.5), "lw": preferred("lines.linewidth", 1.1)}
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dash, **sizes}

    @property
    def point(self) -> Style:
        return self.line | {"linestyle": "none"}


def key(**properties: Any) -> Line2D:
    """A legend's sample."""
    return Line2D([], [], **properties)
