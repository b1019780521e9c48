"""Every feature, as overrides of a small and a large scenario."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import HERE
from dflsim import Scenario
from dflsim.scenario.build import build_network

SIZES: dict[str, tuple[str, dict[str, Any]]] = {
    "small": ("swarm", {"topology.nodes": 300, "duration": 15}),
    "large": ("mlp", {"duration": 25, "eval.samples": 2000}),
}
"""Small models on many nodes, where events are the cost, and large models on few, where arithmetic is."""

GOSSIP_METHODS = (
    *("dflaa", "balanced", "soft_dsgd", "fixed_mix", "ad_psgd", "fedavg", "local", "swift"),
    *("push_sum", "push_sum_scaled", "robust_push_sum", "median", "trimmed_mean", "clipped_gossip"),
    *("krum", "diloco", "gradient_tracking"),
)


def delivery_trace(scenario: Scenario) -> pd.DataFrame:
    """A measurement of every link every five seconds."""
    graph, times = build_network(scenario).graph, np.arange(0, 30, 5)
    ends = {"source": np.tile(graph.sources, len(times)), "target": np.tile(graph.targets, len(times))}
    table = pd.DataFrame({"time": times.repeat(len(graph.sources)), **ends})
    return table.assign(delivery=np.random.default_rng(0).uniform(0.6, 1, len(table)))


def features(scenario: Scenario, trace_path: str) -> dict[str, dict[str, Any]]:
    assert scenario.topology is not None
    assert scenario.duration is not None
    nodes, own = scenario.topology.size()[0], HERE / "own_code.py"
    server = {"clients": 2 * nodes, "participation": 0.5, "rounds": int(scenario.duration)}
    rounds = {"server": server, "topology": None, "duration": None}
    topk = {"kind": "topk", "ratio": 0.1}
    # Push-Sum blows up under loss, which would end its run early. With no step size it does the same work.
    harmless = {"push_sum": {"train.lr": 0}}
    return {
        **{name: {"aggregator": name, **harmless.get(name, {})} for name in GOSSIP_METHODS},
        "own aggregator": {"aggregator": f"{own}:ByCompleteness"},
        "own model": {
            "model": {"kind": f"{own}:Net", "width": 10 if scenario.model.kind == "linear" else 340}
        },
        **{name: {"channel": name} for name in ("gilbert_elliott", "rayleigh")},
        "replay": {"channel": {"kind": "replay", "path": trace_path}},
        "latency, bandwidth": {"link": {"latency": 0.05, "jitter": 0.02, "bandwidth": 1e8}},
        "retransmission": {"link.tries": 3},
        "churn, flapping": {"nodes.churn": {"up": 50, "down": 1}, "link.flap": {"up": 50, "down": 1}},
        "sign_flip": {"attack": "sign_flip"},
        "trace": {"record.trace": True},
        **{name: {"compression": name} for name in ("topk", "randk")},
        **{f"choco, {name}": {"aggregator": "choco", "compression": name} for name in ("sign", "qsgd")},
        **{
            f"server {name}": {**rounds, "aggregator": name}
            for name in ("fedavg", "scaffold", "fedadam", "median")
        },
        "server fedavg, powersgd": {**rounds, "aggregator": "fedavg", "compression": "powersgd"},
        **{
            f"server {name}, topk": {**rounds, "aggregator": name, "compression": topk}
            for name in ("fedavg", "cser", "scafcom")
        },
    }
