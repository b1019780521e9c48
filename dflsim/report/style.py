"""How methods look, and what figures are called."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from matplotlib.lines import Line2D

from dflsim.errors import InputError, suggestion

Style = dict[str, Any]

OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Their palette for colour-blind readers, without its yellow, which is faint on white."""
COLOURS = (*OKABE_ITO, "#882255", "#888888", "#332288")
MARKERS = ("o", "s", "^", "D", "v", "P", "<", "*", ">", "d", "p")
DASHES = ("-", "--", "-.", ":")
SMALL, NORMAL = 7, 8.5

NAMES = {
    "accuracy": "Test accuracy",
    "val_accuracy": "Validation accuracy",
    "loss": "Test loss",
    "val_loss": "Validation loss",
    "time": "Time (s)",
    "round": "Round",
    "bytes_sent": "Bytes sent",
    "bias": "Bias",
    "consensus_distance": "Consensus distance",
    "chunk_aoi": "Chunk AoI (s)",
    "recent_chunk_aoi": "Recent chunk AoI (s)",
    "mean_aoi": "Message AoI (s)",
    "peak_aoi": "Peak message AoI (s)",
    "push_sum_log10_weight": "log10 of total weight",
    "residual_norm": "Residual norm",
    "gradient_mismatch": "Gradient mismatch",
    "control_gap": "Control gap",
    "time_to_target": "Time to target (s)",
    "rounds_to_target": "Rounds to target",
    "bytes_to_target": "Bytes to target",
}

UNTRAINED = "under --no-train, what depends on model values is not known"
NEEDS = {
    "accuracy": "it needs training, on a task with classes",
    "loss": "it needs training",
    "consensus_distance": "it needs training",
    "bias": "it needs linear mixing of dense messages, local updates, and record.influence_chunks above 0",
    "chunk_aoi": f"it needs links, and {UNTRAINED}",
    "recent_chunk_aoi": f"it needs links, and {UNTRAINED}",
    "weight": f"it needs links and a method that mixes by weights, and {UNTRAINED}",
    "q_hat": "it needs a method that estimates link quality, and record.links above 0",
}


class NothingToPlot(InputError):
    """The results do not hold what a plot shows. The message says why."""


def unknown(metric: str) -> str:
    return f"{metric} is unknown" + (f": {NEEDS[metric]}" if metric in NEEDS else "")


def refuse_misspelt(metric: str, columns: Iterable[str]) -> None:
    if metric not in (choices := {*NAMES, *columns}):
        raise InputError(f"metric: there is no figure '{metric}'; {suggestion(metric, choices)}")


def label_text(label: object) -> str:
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def name_of(metric: str) -> str:
    return NAMES.get(metric, metric)


def literal(text: object, width: int = 200) -> str:
    """Wrapped, and with dollar signs that matplotlib leaves as they are."""
    lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in str(text).splitlines()]
    return "\n".join(lines).replace("$", r"\$")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str = "o"
    dash: str = "-"

    @classmethod
    def numbered(cls, index: int) -> "Look":
        """The three lists differ in length, so 220 looks pass before one comes again."""
        return cls(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)], DASHES[index % len(DASHES)])

    @property
    def line(self) -> Style:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dash, "ms": 4, "lw": 1.2}

    @property
    def point(self) -> Style:
        return self.line | {"linestyle": "none", "ms": 5}


def key(**properties: Any) -> Line2D:
    """A legend's sample."""
    return Line2D([], [], **properties)
