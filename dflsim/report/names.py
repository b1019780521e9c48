"""What figures, keys and methods are called in print, and how their numbers are written."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dflsim.errors import InputError, suggestion

Labels = Mapping[Any, str] | None

HIGHER_IS_BETTER = {
    "accuracy": "Test accuracy (%)",
    "val_accuracy": "Validation accuracy (%)",
    "accuracy_min": "Worst node's accuracy (%)",
    "accuracy_max": "Best node's accuracy (%)",
    "own_accuracy": "Accuracy on own rows (%)",
    "auc": "Accuracy over time (%)",
    "f1": "F1 score",
    "delivered": "Share delivered",
}
LOWER_IS_BETTER = {
    "loss": "Test loss",
    "val_loss": "Validation loss",
    "own_loss": "Loss on own rows",
    "train_loss": "Training loss",
    "perplexity": "Perplexity",
    "bias": "Bias",
    "consensus_distance": "Consensus distance",
    "chunk_aoi": "Chunk AoI (s)",
    "chunk_aoi_p50": "Median chunk AoI (s)",
    "chunk_aoi_p95": "Chunk AoI, p95 (s)",
    "chunk_aoi_p99": "Chunk AoI, p99 (s)",
    "recent_chunk_aoi": "Recent chunk AoI (s)",
    "network_aoi": "Network AoI (s)",
    "mean_aoi": "Message AoI (s)",
    "peak_aoi": "Peak message AoI (s)",
    "bytes_sent": "Bytes sent",
    "airtime": "Airtime (s)",
    "energy": "Energy (J)",
    "collisions": "Collisions",
    "time_to_target": "Time to target (s)",
    "rounds_to_target": "Rounds to target",
    "bytes_to_target": "Bytes to target",
    "gradient_mismatch": "Gradient mismatch",
}
FIGURES = {
    **HIGHER_IS_BETTER,
    **LOWER_IS_BETTER,
    "accuracy_std": "Deviation of accuracy (%)",
    "time": "Time (s)",
    "round": "Round",
    "activations": "Steps",
    "bytes_delivered": "Bytes delivered",
    "gradient_norm": "Gradient norm",
    "update_gain": "Update gain",
    "push_sum_log10_weight": "log10 of total weight",
    "residual_norm": "Residual norm",
    "control_gap": "Control gap",
    "age": "Age (s)",
    "up_share": "Share of time up",
    "influence": "Influence",
    "weight": "Link weight",
    "q_hat": "Link quality",
}
KEYS = {
    "aggregator": "Method",
    "aggregator.aoi": "AoI weighting",
    "aggregator.attackers": "Attackers assumed",
    "aggregator.beta": "Smoothing β",
    "aggregator.c_min": "Least completeness",
    "aggregator.gamma": "Consensus step γ",  # noqa: RUF001
    "aggregator.ipw": "IPW",
    "aggregator.kappa": "Tilt κ",
    "aggregator.lr": "Outer learning rate",
    "aggregator.max_age": "Oldest message (s)",
    "aggregator.momentum": "Outer momentum",
    "aggregator.q_floor": "Least link quality",
    "aggregator.reset_every": "Rounds per reset",
    "aggregator.tau": "Age scale τ (s)",
    "attack.share": "Share of attackers",
    "channel.burst": "Burst length",
    "channel.burst_seconds": "Burst length (s)",
    "channel.chunk_bytes": "Bytes per chunk",
    "channel.coherence": "Chunks per fade",
    "channel.coherence_seconds": "Coherence time (s)",
    "channel.loss": "Chunk loss",
    "channel.path_loss_exponent": "Path loss exponent",
    "channel.reference_snr_db": "SNR at 1 m (dB)",
    "channel.snr_db": "SNR (dB)",
    "channel.threshold_db": "SNR threshold (dB)",
    "compression.feedback": "Feedback",
    "compression.feedback.alpha": "Step-ahead share α",  # noqa: RUF001
    "compression.levels": "Levels",
    "compression.rank": "Rank",
    "compression.ratio": "Share kept",
    "data.dataset": "Data set",
    "data.partition": "Partition",
    "data.partition.alpha": "Dirichlet α",  # noqa: RUF001
    "data.task": "Task",
    "duration": "Duration (s)",
    "link.bandwidth": "Bandwidth (bit/s)",
    "link.fec": "FEC overhead",
    "link.jitter": "Jitter (s)",
    "link.latency": "Latency (s)",
    "link.tries": "Tries per chunk",
    "medium.bandwidth": "Bandwidth (bit/s)",
    "medium.probability": "Access probability",
    "nodes.churn": "Churn",
    "nodes.period": "Period (s)",
    "nodes.power.compute": "Compute power (W)",
    "nodes.power.receive": "Receive power (W)",
    "nodes.power.transmit": "Transmit power (W)",
    "send": "Sending policy",
    "send.count": "Peers per step",
    "send.steps": "Steps per message",
    "server.clients": "Clients",
    "server.lr": "Server learning rate",
    "server.participation": "Participation",
    "server.rounds": "Rounds",
    "topology.degree": "Degree",
    "topology.mobility": "Mobility",
    "topology.mobility.pause": "Pause (s)",
    "topology.mobility.side": "Field side (m)",
    "topology.mobility.speed": "Speed (m/s)",
    "topology.nodes": "Nodes",
    "topology.range": "Range (m)",
    "topology.side": "Field side (m)",
    "train.batch_size": "Batch size",
    "train.epochs": "Local epochs",
    "train.lr": "Learning rate",
    "train.momentum": "Momentum",
    "train.objective": "Objective",
    "train.objective.label_smoothing": "Label smoothing",
    "train.optimizer": "Optimizer",
    "train.proximal": "Proximal weight μ",
    "train.steps": "Local steps",
    "train.weight_decay": "Weight decay",
}
PLAIN_KINDS = (
    *("balanced", "local", "median", "fixed_mix", "trimmed_mean", "gradient_tracking", "krum", "sign"),
    *("complete", "exponential", "geometric", "grid", "random_regular", "ring", "small_world", "star"),
    *("torus", "contacts", "mobile", "bernoulli", "rayleigh", "replay", "links", "broadcast"),
    *("all", "every", "random_peers", "round_robin", "max_age", "dirichlet", "shards", "digits", "linear"),
    *("gaussian", "label_flip", "sign_flip", "none", "dense", "adam", "random_waypoint"),
    *("cross_entropy", "cosine", "constant", "synthetic", "quadratic", "image_folder"),
)
VALUES = {
    **{kind: kind.upper() for kind in ("swift", "cser", "scaffold", "scafcom", "qsgd", "ef", "saef", "alie")},
    **{kind: kind.upper() for kind in ("tdma", "csma", "aloha", "fec", "mnist", "emnist", "femnist", "mlp")},
    **{kind: kind.upper() for kind in ("iid", "sgd")},
    **{kind: kind.replace("_", " ").capitalize() for kind in PLAIN_KINDS},
    **{f"resnet{depth}": f"ResNet-{depth}" for depth in (9, 18, 34)},
    "dflaa": "DFL-AA",
    "soft_dsgd": "Soft-DSGD",
    "ad_psgd": "AD-PSGD",
    "push_sum": "Push-Sum",
    "push_sum_scaled": "Scaled Push-Sum",
    "robust_push_sum": "Robust Push-Sum",
    "choco": "CHOCO-SGD",
    "clipped_gossip": "ClippedGossip",
    "fedavg": "FedAvg",
    "ef_reset": "EF with resets",
    "leaf_cnn": "LEAF CNN",
    "fedavgm": "FedAvgM",
    "fedadam": "FedAdam",
    "diloco": "DiLoCo",
    "powersgd": "PowerSGD",
    "sapef": "SA-PEF",
    "topk": "Top-k",
    "randk": "Rand-k",
    "scale_free": "Scale-free",
    "adamw": "AdamW",
    "lenet": "LeNet",
    "tiny_imagenet": "Tiny-ImageNet",
    "erdos_renyi": "Erdős-Rényi",
    "gilbert_elliott": "Gilbert-Elliott",
    "gauss_markov": "Gauss-Markov",
    "dflaa_cnn": "DFL-AA's CNN",
    "leaf": "LEAF",
    "fashion_mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
}
OVER_THRESHOLD, VALIDATION = "chunk_aoi_over_", "val_"

UNTRAINED = "under --no-train, what depends on model values is not known"
NEEDS = {
    "accuracy": "it needs training, on a task with classes",
    "loss": "it needs training",
    "consensus_distance": "it needs training",
    "bias": "it needs linear mixing, local updates, and record.influence_chunks above 0",
    "chunk_aoi": f"it needs links, and {UNTRAINED}",
    "chunk_aoi_p50": "it needs links and, for sparse messages, record.aoi_thresholds",
    "network_aoi": "it needs gossip, and record.aoi_origins above 0",
    "age": "it needs a delivery over one of the links that record.links follows",
    "airtime": "it needs a bandwidth",
    "energy": "it needs nodes.power",
    "recent_chunk_aoi": f"it needs links, and {UNTRAINED}",
    "weight": f"it needs links and a method that mixes by weights, and {UNTRAINED}",
    "q_hat": "it needs a method that estimates link quality, and record.links above 0",
}


class NothingToPlot(InputError):
    """The results do not hold what a plot or a table shows. The message says why."""


def unknown(metric: str) -> str:
    return f"{metric} is unknown" + (f": {NEEDS[metric]}" if metric in NEEDS else "")


def refuse_misspelt(metric: str, columns: Iterable[str]) -> None:
    if metric not in (choices := {*FIGURES, *columns}):
        raise InputError(f"metric: there is no figure '{metric}'; {suggestion(metric, choices)}")


def label_text(label: object) -> str:
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def is_percent(metric: str) -> bool:
    """Whether the figure is stored as a share and printed in per cent."""
    return FIGURES.get(metric, "").endswith("(%)")


def direction(metric: str) -> int:
    """1 if higher is better, -1 if lower is, and 0 if that is not known."""
    metric = metric.removeprefix(VALIDATION)
    if metric in LOWER_IS_BETTER or metric.startswith(OVER_THRESHOLD):
        return -1
    return 1 if metric in HIGHER_IS_BETTER else 0


class Names:
    """The printed names, with an author's `labels` in place of the usual ones."""

    def __init__(self, labels: Labels = None) -> None:
        if not isinstance(labels, Mapping | None):
            raise InputError(f"labels: must map names to text, as in {{'dflaa': 'Ours'}}, not {labels!r}")
        self.own = {label_text(key): str(text) for key, text in (labels or {}).items()}

    def __call__(self, key: str) -> str:
        """Of a figure or an axis, with its unit."""
        for names in (self.own, FIGURES, KEYS):
            if key in names:
                return names[key]
        if key.startswith(OVER_THRESHOLD):
            return f"Share of AoI over {key.removeprefix(OVER_THRESHOLD)} s"
        if key.startswith(VALIDATION):
            return f"Validation {self.in_prose(key.removeprefix(VALIDATION))}"
        if not re.fullmatch(r"[a-z][a-z0-9]*([._][a-z0-9]+)*", key):
            return key
        words = " ".join("AoI" if word == "aoi" else word for word in re.split("[._]", key))
        return words[0].upper() + words[1:]

    def unit(self, key: str) -> str:
        """The end of the name, such as ` (s)`."""
        return "".join(re.findall(r" \((?:%|s|J|W|m|dB|m/s|bit/s)\)$", self(key)))

    def in_prose(self, key: str) -> str:
        """As it reads inside a sentence, without its unit."""
        name = self(key).removesuffix(self.unit(key))
        is_common_noun = (
            name != key and re.match(r"(?!Dirichlet|AoI)[A-Z][a-z]", name) and key not in self.own
        )
        return name[0].lower() + name[1:] if is_common_noun else name

    def value(self, label: object) -> str:
        """Of a value of an axis, such as `dflaa` or `dflaa(tau=2)`. A user's own stays as it was typed."""
        text, names = label_text(label), VALUES | self.own
        kind, _, keys = text.partition("(")
        if text not in names and kind in names:
            return f"{names[kind]} ({keys}"
        return names.get(text, text)

    def setting(self, axis: str, label: object) -> str:
        """Such as `Latency = 0.1 s`, to start a line."""
        return self._equation(self(axis).removesuffix(self.unit(axis)), axis, label)

    def settings_in_prose(self, labels: Mapping[str, object]) -> str:
        return ", ".join(self._equation(self.in_prose(axis), axis, label) for axis, label in labels.items())

    def _equation(self, name: str, axis: str, label: object) -> str:
        unit = "" if isinstance(label, str) else self.unit(axis).strip(" ()")
        return f"{name} = {self.value(label)} {unit}".rstrip()


@dataclass(frozen=True)
class Notation:
    """How a figure's numbers are written, so that a mean and its margin end at the same digit."""

    scale: float
    decimals: int
    suffix: str = ""

    @classmethod
    def of(cls, metric: str, typical: float, decimals: int | None = None) -> Notation:
        """By default, per cent has one decimal, and anything else three digits of the typical value."""
        if is_percent(metric):
            return cls(100, 1 if decimals is None else decimals)
        power = math.floor(math.log10(abs(typical))) if np.isfinite(typical) and typical else 0
        shift = 0 if -4 < power < 4 else 3 * (power // 3)
        suffix = {0: "", 3: "k", 6: "M", 9: "G", 12: "T"}.get(shift, f"e{shift}")
        return cls(10.0**-shift, max(0, 2 - power + shift) if decimals is None else decimals, suffix)

    def __call__(self, value: float, margin: float = math.nan) -> str:
        numbers = [each for each in (value, margin) if np.isfinite(each)]
        return " ± ".join(f"{each * self.scale:z.{self.decimals}f}{self.suffix}" for each in numbers)
