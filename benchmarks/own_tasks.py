"""What a user's own objective, metric and sequence model cost: python -m benchmarks.bench own sequences"""

import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks.features import SIZES
from benchmarks.measuring import HERE, afresh, baseline, simulate, workload
from dflsim.scenario.loading import load_scenario

OWN = HERE / "own_code.py"
REPEATS = 3

PAIRS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "objective": ({}, {"train.objective": f"{OWN}:cross_entropy"}),
    "metric": ({"eval.metrics": ["f1"]}, {"eval.metrics": [f"{OWN}:macro_f1"]}),
}
"""The built-in one, and the same as a user would write it."""

SEQUENCE_MODELS: dict[str, dict[str, Any]] = {
    "LSTM, 1 x 128": {"model": {"kind": f"{OWN}:CharacterLSTM", "width": 128, "layers": 1}, "duration": 20},
    "LSTM, 2 x 256": {"model": {"kind": f"{OWN}:CharacterLSTM", "width": 256, "layers": 2}, "duration": 10},
    "transformer, 2 x 64": {"model": {"kind": f"{OWN}:CharacterTransformer"}, "duration": 10},
}
SEQUENCES = {
    "topology": {"kind": "erdos_renyi", "nodes": 20},
    "data": {"task": "tokens", "dataset": f"{OWN}:generated_text"},
    "train": {"optimizer": "adam", "lr": 0.003, "steps": 3, "batch_size": 16},
    "eval": {"every": 5},
}

OWN_COLUMNS = ["Own", "Workload", "Built-in s", "Own s", "Cost"]
SEQUENCE_COLUMNS = ["Model", "Steps", "Baseline s", "dflsim s", "Gain", "Accuracies"]


def _medians(pairs: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[float]:
    return [statistics.median(run["wall_seconds"] for run in runs) for runs in zip(*pairs, strict=True)]


def own_rows() -> Iterator[list[Any]]:
    for what, overrides in PAIRS.items():
        for size in SIZES:
            first, second = (load_scenario(workload(*SIZES[size]), each) for each in overrides)
            pairs = [
                (afresh(simulate, first, device="cpu"), afresh(simulate, second, device="cpu"))
                for _ in range(REPEATS)
            ]
            built_in, own = _medians(pairs)
            yield [what, size, built_in, own, own / built_in]


def sequence_rows() -> Iterator[list[Any]]:
    for name, overrides in SEQUENCE_MODELS.items():
        scenario = load_scenario(SEQUENCES | overrides)
        pairs = [
            (afresh(baseline, scenario), afresh(simulate, scenario, device="cpu")) for _ in range(REPEATS)
        ]
        plain, own = _medians(pairs)
        accuracies = " / ".join(f"{run['accuracy']:.3f}" for run in pairs[0])
        yield [name, pairs[0][1]["activations"], plain, own, plain / own, accuracies]
