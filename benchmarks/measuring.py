"""What the benchmarks share: workloads, fresh processes and tables."""

import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import dflsim
from benchmarks.baseline import Baseline
from dflsim.learning.datasets.published import DEBIAN_FASHION_MNIST
from dflsim.scenario.loading import dump_scenario, load_scenario

HERE = Path(__file__).parent
WORKLOADS = ("mlp", "topk", "cnn", "swarm")

GENERATED = {"kind": "synthetic", "train_rows": 60_000, "test_rows": 10_000}


def workload(name: str, overrides: Mapping[str, Any] | None = None) -> dflsim.Scenario:
    """On generated images of the same size where Debian's Fashion-MNIST is not installed."""
    path = HERE / "workloads" / f"{name}.yaml"
    scenario = load_scenario(path, overrides or {})
    if scenario.data.dataset.kind == "fashion_mnist" and not DEBIAN_FASHION_MNIST.is_dir():
        return load_scenario(scenario, {"data.dataset": GENERATED})
    return scenario


def simulate(scenario: dflsim.Scenario, **options: Any) -> dict[str, Any]:
    """The summary of a run into a folder, with the process's peak memory so far."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        summary = dflsim.run(scenario, folder, **options).summary
    unit = 1 if sys.platform == "darwin" else 1024
    return summary | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def baseline(scenario: dflsim.Scenario, device: str = "cpu") -> dict[str, Any]:
    torch.backends.cudnn.allow_tf32 = False
    return Baseline(scenario, device).run()


def _load_and_call(function: Callable[..., Any], path: Path, options: dict[str, Any]) -> Any:
    return function(load_scenario(path), **options)


def afresh(function: Callable[..., Any], scenario: dflsim.Scenario, **options: Any) -> dict[str, Any]:
    """In a new process, so that one-off costs count. A spawned one would inherit our peak memory."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process,
    ):
        return process.submit(_load_and_call, function, saved(scenario, Path(folder)), options).result()


def saved(scenario: dflsim.Scenario, folder: Path) -> Path:
    path = folder / "benchmark.yaml"
    path.write_text(dump_scenario(scenario), "utf-8")
    return path


def command(*arguments: object) -> float:
    """The seconds that a dflsim command takes, from start to exit."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dflsim", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def through_cli(scenario: dflsim.Scenario) -> tuple[float, float]:
    """The run's wall_seconds, and the whole command's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = command("run", saved(scenario, folder), "--device", "cpu", "--out", folder / "run")
        return json.loads((folder / "run" / "summary.json").read_bytes())["wall_seconds"], seconds


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time as each is measured."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for row in rows:
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row),
            "|",
            flush=True,
        )
