"""How methods look, and what figures are called."""

import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.lines import Line2D

from dflsim.errors import InputError

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#888888")
"""Okabe and Ito's palette without its yellow, which is faint on white, then a wine and a grey."""
MARKERS = ("o", "s", "^", "D", "v", "P", "<", "*", ">", "h")
DASHES = ("-", "--", "-.", ":")
SMALL, NORMAL = 7, 8.5

NAMES = {
    "accuracy": "Test accuracy",
    "val_accuracy": "Validation accuracy",
    "loss": "Test loss",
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

SPARSE = "under --no-train, what depends on model values is not known"
NEEDS = {
    "accuracy": "it needs training, on a task with classes",
    "loss": "it needs training",
    "consensus_distance": "it needs training",
    "bias": "it needs linear mixing, record.influence_chunks above 0, and local updates",
    "chunk_aoi": f"it needs links, and {SPARSE}",
    "recent_chunk_aoi": f"it needs links, and {SPARSE}",
    "weight": f"it needs links and a method that mixes by weights, and {SPARSE}",
    "q_hat": "it needs a method that estimates link quality, and record.links above 0",
}


class NothingToPlot(InputError):
    """The results do not hold what a plot shows. The message says why."""


def unknown(metric: str) -> str:
    return f"{metric} is unknown" + (f": {NEEDS[metric]}" if metric in NEEDS else "")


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
        """The three lists differ in length, so 180 looks pass before one comes again."""
        return cls(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)], DASHES[index % len(DASHES)])

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dash, "ms": 4, "lw": 1.2}

    @property
    def point(self) -> dict[str, Any]:
        return self.line | {"linestyle": "none", "ms": 5}


def key(**properties: Any) -> Line2D:
    """A legend's sample."""
    return Line2D([], [], **properties)
