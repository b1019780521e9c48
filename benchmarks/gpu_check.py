"""Compares CUDA's results with the CPU's, and its speed with plain PyTorch's on the same card."""

import sys
from collections.abc import Iterator
from typing import Any

import torch

import dflsim
from benchmarks.measuring import WORKLOADS, baseline, print_table, simulate, workload
from dflsim.scenario.loading import load_scenario

TOLERANCE = 0.02
"""Of the distance that training moved the models. Rounding flips a few ReLUs."""

SHORT = {"topology.nodes": 6, "duration": 3, "eval.samples": 100, "train.optimizer": "sgd", "train.lr": 0.01}
ROUNDS = {
    "topology": None,
    "duration": None,
    "server": {"clients": 6, "participation": 0.5, "rounds": 3},
    "eval.every": 3,
}
AGREEMENTS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, SHORT) for name in ("mlp", "cnn", "swarm")},
    # One choice that rounding decides leads to many others, so the model is tiny and no pixels are alike.
    "topk": (
        "topk",
        SHORT | {"data.dataset": {"kind": "synthetic", "image": [1, 8, 8]}, "model.hidden": [8]},
    ),
    "resnet9": (
        "resnet9",
        SHORT | {"train.batch_size": 8, "train.lr": 0.001, "data.augment": ["crop", "flip"]},
    ),
    "adam": ("mlp", SHORT | {"train.optimizer": "adam", "train.lr": 0.001}),
    **{name: ("swarm", SHORT | {"aggregator": name}) for name in ("swift", "robust_push_sum", "median")},
    "choco": ("swarm", SHORT | {"aggregator": "choco", "compression": "qsgd"}),
    "gradient_tracking": ("swarm", SHORT | {"aggregator": "gradient_tracking"}),
    "powersgd": ("swarm", {"aggregator": "fedavgm", "compression": "powersgd", **ROUNDS}),
    "scaffold": ("swarm", {"aggregator": "scaffold", **ROUNDS}),
}


FORMS: dict[str, dict[str, Any]] = {
    "No graphs": {"compute.cuda_graphs": False},
    "Wave graphs": {"compute.batched": True},
    "Node graphs": {"compute.batched": False},
}


def in_each_form(scenario: dflsim.Scenario) -> list[dflsim.Scenario]:
    return [load_scenario(scenario, overrides) for overrides in FORMS.values()]


def movement(scenario: dflsim.Scenario, device: str) -> torch.Tensor:
    """Every node's last model less its first."""
    seen: list[torch.Tensor] = []

    def keep(snapshot: dflsim.Snapshot) -> None:
        seen.append(torch.stack([snapshot.weights(node).cpu() for node in range(len(snapshot.names))]))

    dflsim.run(scenario, device=device, callbacks=[keep])
    return seen[-1] - seen[0]


def agreement(device: str) -> Iterator[list[Any]]:
    for name, arguments in AGREEMENTS.items():
        scenario = workload(*arguments)
        expected = movement(scenario, "cpu")
        errors = [
            float((movement(each, device) - expected).norm() / expected.norm())
            for each in in_each_form(scenario)
        ]
        yield [
            name,
            *(f"{error:.1e}" for error in errors),
            "ok" if all(error < TOLERANCE for error in errors) else "FAILED",
        ]


def speed(device: str) -> Iterator[list[Any]]:
    for name in (*WORKLOADS, "resnet9"):
        scenario = workload(name)
        # The card's libraries load at their first use, which should count against neither side.
        baseline(short := workload(name, {"duration": 1}), device)
        simulate(short, device=device)
        plain = baseline(scenario, device)["wall_seconds"]
        times = [simulate(each, device=device)["wall_seconds"] for each in in_each_form(scenario)]
        yield [name, plain, *(plain / each for each in times)]


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device here")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    rows = list(agreement("cuda"))
    print_table("Distance from the CPU's result", ["Scenario", *FORMS, "Verdict"], rows)
    print_table("Gain over the baseline", ["Workload", "Baseline s", *FORMS], speed("cuda"))
    sys.exit(any(row[-1] != "ok" for row in rows))
