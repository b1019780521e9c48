"""The share of a run's CPU time that goes to the distribution of age and to network_aoi.

python -m benchmarks.ages

It is an upper bound, since following the held chunks also gives chunk_aoi.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dflsim
from benchmarks.measuring import print_table, workload
from dflsim.measure import recorder
from dflsim.measure.coordinates import CoordinateAges
from dflsim.measure.held_chunks import HeldChunks
from dflsim.measure.network_ages import NetworkAges

TIMED = [
    (HeldChunks, "deliver"),
    (CoordinateAges, "_count"),
    (NetworkAges, "observe"),
    (recorder, "table_of"),
    (recorder.Recorder, "distribution"),
    (recorder.Recorder, "sawtooth"),
]
CASES: list[tuple[str, dict[str, Any], bool]] = [
    ("mlp", {"duration": 20}, True),
    ("topk", {"duration": 20}, True),
    ("topk", {"duration": 20, "record.aoi_thresholds": [5]}, True),
    ("swarm", {"duration": 10}, True),
    ("mlp", {"duration": 300}, False),
    ("swarm", {"topology.nodes": 10_000, "duration": 10}, False),
]


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        began = time.thread_time()
        result = function(*arguments)
        seconds.append(time.thread_time() - began)
        return result

    return call


def rows() -> Iterator[list[object]]:
    seconds: list[float] = []
    for owner, name in TIMED:
        setattr(owner, name, timed(getattr(owner, name), seconds))
    for name, overrides, train in CASES:
        scenario = workload(name, overrides)
        seconds.clear()
        began = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            dflsim.run(scenario, train=train, device="cpu", threads=1)
        whole = time.process_time() - began
        yield [name, overrides, train, whole, 100 * sum(seconds) / whole]


if __name__ == "__main__":
    print_table("ages", ["workload", "overrides", "trained", "CPU seconds", "% in ages"], rows())
