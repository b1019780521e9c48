"""What a sending policy, a shared medium and mobility cost, as ratios of the time for a step of `send: all`.

python -m benchmarks.radio [NODES]...

Nothing is trained. Times are the process's CPU time on one thread, set-up included, and the least of three.
"""

import math
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import dflsim
from benchmarks.measuring import print_table
from dflsim.scenario.loading import load_scenario

DEGREE = 8
RANGE = 30
STEPS = 20_000
REPEATS = 3
CHUNKS = 23
CHUNK_BYTES = 1400


def scenario(nodes: int) -> dict[str, Any]:
    return {
        "duration": STEPS / nodes,
        "topology": {"kind": "erdos_renyi", "nodes": nodes, "degree": DEGREE},
        "channel": {"loss": 0.1, "chunk_bytes": CHUNK_BYTES},
        "nodes": {"period": {"uniform": [0.5, 1.5]}},
        "data": {"dataset": {"kind": "quadratic", "dimension": CHUNKS * CHUNK_BYTES // 4}},
    }


def cases(nodes: int) -> dict[str, dict[str, Any]]:
    """Each medium is fast enough to carry nearly every message, since a dropped one costs less."""
    message = 8 * CHUNKS * CHUNK_BYTES
    side = RANGE * math.sqrt(math.pi * nodes / DEGREE)
    moving = {"kind": "mobile", "nodes": nodes, "range": RANGE, "mobility": {"side": side}}
    return {
        "send: all": {},
        "every": {"send": {"kind": "every", "steps": 2}},
        **{
            f"{kind}, {count}": {"send": {"kind": kind, "count": count}}
            for kind in ("random_peers", "round_robin", "max_age")
            for count in (1, DEGREE - 1)
        },
        "broadcast": {"medium": {"kind": "broadcast", "bandwidth": 4 * message}},
        "tdma": {"medium": {"kind": "tdma", "bandwidth": 4 * nodes * message}},
        "aloha": {"medium": {"kind": "aloha", "bandwidth": 40 * message, "probability": 0.1}},
        "csma": {"medium": {"kind": "csma", "bandwidth": 40 * message}},
        "mobile": {"topology": moving},
        "mobile, path loss": {"topology": moving, "channel": {"kind": "rayleigh", "reference_snr_db": 50}},
    }


def cost(chosen: dflsim.Scenario) -> tuple[float, float]:
    """The microseconds and the messages of a step."""
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        result = dflsim.run(chosen, train=False, device="cpu", threads=1)
    steps = result.summary["activations"]
    return (time.process_time() - began) * 1e6 / steps, result.links["messages"].sum() / steps


def rows(nodes: int) -> Iterator[list[object]]:
    scenarios = {name: load_scenario(scenario(nodes) | keys) for name, keys in cases(nodes).items()}
    # The cases take turns, so that a change in the machine's load meets them all.
    rounds = [{name: cost(each) for name, each in scenarios.items()} for _ in range(REPEATS)]
    least = {name: min(each[name] for each in rounds) for name in scenarios}
    for name, (microseconds, messages) in least.items():
        yield [name, messages, round(microseconds), microseconds / least["send: all"][0]]


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (100, 1000)):
        print_table(f"{count:,} nodes", ["case", "messages a step", "µs a step", "ratio"], rows(count))
