"""Small scenarios, and ways to look into their runs, that several test files share."""

import warnings

import pandas as pd

import dflsim
from dflsim.results.run import FURTHER_TABLES, TABLES

PAIR = {"kind": "inline", "links": [["a", "b"]]}

HARSH = {
    "channel": {"kind": "gilbert_elliott", "loss": 0.3, "burst": 2, "chunk_bytes": 400},
    "link": {"latency": 0.1, "jitter": 1.0, "bandwidth": 5e4, "flap": {"up": 8, "down": 1}},
    "nodes": {"period": {"uniform": [0.5, 1.5]}, "period_variation": 0.3, "churn": {"up": 8, "down": 1}},
}

ON_THE_AIR = {
    "topology": {"kind": "mobile", "nodes": 4, "range": 50, "mobility": {"speed": 20}},
    "send": {"kind": "random_peers", "count": 2},
    "medium": {"kind": "aloha", "bandwidth": 2e5, "probability": 0.3},
    "channel": {"kind": "rayleigh", "reference_snr_db": 55, "coherence_seconds": 0.2, "chunk_bytes": 100},
    "link": {"fec": 0.25, "tries": 2, "latency": 0.01},
    "nodes": HARSH["nodes"] | {"power": {"transmit": 1, "receive": 0.5, "compute": 2}},
}

SMALL = {
    "data": {"dataset": {"kind": "synthetic", "image": [1, 4, 4], "train_rows": 200, "test_rows": 40}},
    "model": {"hidden": [8]},
    "train": {"steps": 2, "batch_size": 16},
}


def vectors(length):
    """A model of exactly this many values."""
    return {"data": {"dataset": {"kind": "quadratic", "dimension": length}}}


def chunks(count, **channel):
    """A model of this many chunks, of 16 bytes each."""
    return vectors(4 * count) | {"channel": {"chunk_bytes": 16, **channel}}


def run(scenario, out=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dflsim.ScenarioWarning)
        return dflsim.run(scenario, out, **{"device": "cpu", "threads": 1, **options})


def simulate(scenario, out=None, **options):
    return run(scenario, out, train=False, **options)


def trace_of(scenario, out):
    return simulate(scenario | {"record": {"trace": True}}, out).trace


def final_models(scenario):
    """The result, and a row for each node's final model."""
    snapshots = []
    result = run(scenario, callbacks=[snapshots.append])
    models = [snapshots[-1].weights(node).tolist() for node in range(len(result.nodes))]
    return result, pd.DataFrame(models).to_numpy()


def assert_same(first, second):
    assert first.summary | {"wall_seconds": 0} == second.summary | {"wall_seconds": 0}
    for name in (*TABLES, *FURTHER_TABLES):
        left, right = getattr(first, name), getattr(second, name)
        pd.testing.assert_frame_equal(left, right, check_exact=True, check_dtype=len(left) > 0, obj=name)
