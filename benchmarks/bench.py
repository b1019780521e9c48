"""Times dflsim beside plain PyTorch on a CPU: python -m benchmarks.bench [TABLE]..."""

import json
import math
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dflsim
from benchmarks import card_work, own_tasks
from benchmarks.features import SIZES, delivery_trace, features
from benchmarks.measuring import (
    WORKLOADS,
    afresh,
    baseline,
    command,
    print_table,
    saved,
    simulate,
    through_cli,
    workload,
)
from dflsim.report import write_report
from dflsim.runner.running import run_scenario
from dflsim.scenario.loading import load_scenario

Rows = Iterator[list[Any]]
REPEATS = 3

STUDY = {
    "channel.loss": [0.1, 0.3, 0.5],
    "topology": ["ring", "erdos_renyi", "complete"],
    "aggregator": ["dflaa", "swift", "soft_dsgd", "fixed_mix"],
}


def seconds(action: Callable[[], Any]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def workloads() -> Rows:
    for name in WORKLOADS:
        scenario = workload(name)
        pairs = [
            (afresh(baseline, scenario), afresh(simulate, scenario, device="cpu")) for _ in range(REPEATS)
        ]
        plain, own = (
            statistics.median(run["wall_seconds"] for run in runs) for runs in zip(*pairs, strict=True)
        )
        accuracies = " / ".join(f"{run['accuracy']:.3f}" for run in pairs[0])
        yield [name, pairs[0][1]["activations"], plain, own, plain / own, accuracies, pairs[0][1]["peak_gb"]]


def per_step(run: dict[str, Any]) -> float:
    return run["wall_seconds"] / run["activations"]


def feature_rows(size: str) -> Rows:
    base = workload(*SIZES[size])
    plain = {kind: baseline(load_scenario(base, {"compression": kind})) for kind in ("none", "topk")}
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.csv")
        delivery_trace(base).to_csv(trace, index=False)
        scenarios = {name: load_scenario(base, each) for name, each in features(base, str(trace)).items()}
        # In turns, so that a spell of load on the machine does not fall on one feature.
        turns = [[simulate(each, device="cpu") for each in scenarios.values()] for _ in range(REPEATS)]
        best = [min(runs, key=per_step) for runs in zip(*turns, strict=True)]
        for (name, scenario), run in zip(scenarios.items(), best, strict=True):
            rival = plain["none" if scenario.compression.kind == "none" else "topk"]
            ratios = per_step(run) / per_step(best[0]), per_step(rival) / per_step(run)
            yield [name, run["wall_seconds"], *through_cli(scenario), *ratios]


def scaling() -> Rows:
    many, long, dense = (
        {"topology.nodes": 10_000},
        {"duration": 200, "eval.every": 200},
        {"topology": {"kind": "complete", "nodes": 80}},
    )
    cases = {
        "1,000 nodes": {},
        "10,000 nodes": many,
        "1,000 nodes, ten times as long": long,
        "complete graph of 80": dense,
    }
    for train in (False, True):
        for name, overrides in cases.items():
            run = afresh(simulate, workload("swarm", overrides), train=train, device="cpu")
            rate = f"{run['activations'] / run['wall_seconds']:,.0f}"
            yield [
                name,
                "yes" if train else "no",
                f"{run['activations']:,}",
                run["wall_seconds"],
                rate,
                run["peak_gb"],
            ]


def interrupt_halfway(scenario: dflsim.Scenario, folder: Path) -> None:
    def progress(share: float) -> None:
        if share >= 0.5:
            signal.raise_signal(signal.SIGINT)

    with suppress(KeyboardInterrupt):
        run_scenario(scenario, folder, device="cpu", progress=progress)


def commands() -> Rows:
    yield ["`--help`", "", command("--help")]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size in SIZES:
            scenario, first, second = workload(*SIZES[size]), folder / f"{size} api", folder / f"{size} cli"
            interrupt_halfway(scenario, first)
            interrupt_halfway(scenario, second)
            api = seconds(partial(dflsim.run, scenario, first, device="cpu"))
            cli = command("run", saved(scenario, folder), "--device", "cpu", "--out", second)
            yield [f"resume from halfway, {size}", api, cli]
            yield [
                f"report on a run, {size}",
                seconds(partial(write_report, first)),
                command("report", second),
            ]
        for axes, seeds in (({"aggregator": STUDY["aggregator"]}, [0]), (STUDY, [0, 1, 2])):
            overrides, out = {"sweep": {"axes": axes, "seeds": seeds}}, folder / f"sweep {len(seeds)}"
            api = seconds(partial(dflsim.sweep, "quickstart", out / "api", overrides=overrides, device="cpu"))
            setting = f"sweep={json.dumps(overrides['sweep'])}"
            cli = command("sweep", "quickstart", "--set", setting, "--device", "cpu", "--out", out / "cli")
            runs = math.prod(map(len, axes.values())) * len(seeds)
            yield [f"sweep of {runs} quickstart runs, with its report", api, cli]


FEATURE_COLUMNS = ["Feature", "API s", "CLI s", "Whole command s", "Cost over dflaa", "Gain over baseline"]
TABLES: dict[str, tuple[list[str], Callable[[], Rows]]] = {
    "workloads": (
        ["Workload", "Steps", "Baseline s", "dflsim s", "Gain", "Accuracies", "Peak GB"],
        workloads,
    ),
    "small": (FEATURE_COLUMNS, partial(feature_rows, "small")),
    "large": (FEATURE_COLUMNS, partial(feature_rows, "large")),
    "own": (own_tasks.OWN_COLUMNS, own_tasks.own_rows),
    "sequences": (own_tasks.SEQUENCE_COLUMNS, own_tasks.sequence_rows),
    "scaling": (["Network", "Trains", "Steps", "Seconds", "Steps a second", "Peak GB"], scaling),
    "card": (card_work.COLUMNS, card_work.card_rows),
    "commands": (["Task", "API s", "Whole command s"], commands),
}

if __name__ == "__main__":
    for title in sys.argv[1:] or TABLES:
        print_table(title, TABLES[title][0], TABLES[title][1]())
