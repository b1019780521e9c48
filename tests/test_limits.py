"""Scenarios that are too large are refused, and memory does not grow with time or with runs."""

import gc
import math
import tracemalloc
import weakref

import numpy as np
import pytest
from small_runs import HARSH, SMALL, run, simulate, vectors

import dflsim
from dflsim.compute.store import Store
from dflsim.runner import garbage, loop
from dflsim.scenario.estimate import estimate
from dflsim.scenario.loading import load_scenario

BRIEF = SMALL | {"topology": {"nodes": 4}, "duration": 3, "eval": {"every": 3}}


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ({"topology": {"kind": "ring", "nodes": 10**9}}, "nodes"),
        ({"server": {"clients": 10**12}}, "nodes, and the limit is 1,000,000"),
        ({"topology": {"kind": "complete", "nodes": 10**5}}, "links"),
        ({"nodes": {"period": 1e-9}}, "steps, and the limit is 100,000,000"),
        ({"server": {"rounds": 10**12}}, "steps"),
        ({"server": {}, "nodes": {"period": 1e9}}, "virtual seconds"),
        ({"server": {}, "link": {"bandwidth": 1e-3}}, "virtual seconds"),
        ({"eval": {"every": 1e-6}}, "evaluations"),
        ({"link": {"flap": {"up": 1e-6, "down": 1e-6}}}, "outages"),
        ({"nodes": {"churn": {"up": 1e-6, "down": 1e-6}}}, "outages"),
        ({"model": {"hidden": [10**6, 10**6]}}, "chunks in a message"),
        (
            {"topology": {"nodes": 10**5}, "model": {"hidden": [10**4, 10**4]}},
            r"need about [\d,.]+ GB of memory",
        ),
    ],
)
def test_too_large_a_scenario_is_refused_before_anything_is_built(monkeypatch, scenario, words):
    monkeypatch.setattr(loop, "build_network", pytest.fail)
    with pytest.raises(dflsim.InputError, match=words):
        run(scenario)


@pytest.fixture
def stores(monkeypatch):
    """Weak references to the stores of the runs that follow."""
    made = []

    def store(*arguments):
        made.append(weakref.ref(new := Store(*arguments)))
        return new

    monkeypatch.setattr(loop, "Store", store)
    return made


@pytest.mark.parametrize("long", [False, True])
def test_a_runs_models_are_freed_when_it_ends(monkeypatch, stores, long):
    monkeypatch.setattr(garbage, "FIRST_FULL_SEARCH_SECONDS", 0 if long else math.inf)
    result = run(BRIEF | HARSH | {"compression": "topk", "attack": "alie"})
    assert stores[0]() is None
    assert result.summary["status"] == "complete"


def test_short_runs_do_not_each_search_all_objects():
    before = gc.get_stats()[2]["collections"]
    for _ in range(5):
        simulate(BRIEF)
    assert gc.get_stats()[2]["collections"] - before < 3


def test_a_failed_run_is_freed_by_the_next(stores):
    with pytest.raises(ZeroDivisionError):
        run(BRIEF, callbacks=[lambda _: 1 / 0])
    simulate(BRIEF)
    assert stores[0]() is None


def test_runs_leave_next_to_no_objects_behind():
    counts = []
    for seed in range(7):
        run(BRIEF | {"seed": seed})
        if seed in (1, 6):
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 250


class Cycle:
    alive = weakref.WeakSet()  # noqa: RUF012

    def __init__(self, held):
        self.held, self.itself = held, self
        Cycle.alive.add(self)


class Littering(dflsim.WeightingRule):
    def weigh(self, inbox, node):
        Cycle(inbox)
        return [1.0] * len(inbox)


def test_a_rules_cycles_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(garbage, "MOST_SEARCH_SHARE", 1)
    monkeypatch.setattr(garbage, "FIRST_YOUNG_SEARCH_SECONDS", 0)
    scenario = {"topology": {"nodes": 4}, "aggregator": Littering, "duration": 1000, "eval": {"every": 500}}
    metrics = simulate(scenario, callbacks=[lambda _: {"cycles": len(Cycle.alive)}]).metrics
    assert 0 < metrics["cycles"].max() <= estimate(load_scenario(scenario), False).window_steps


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"aggregator": "swift"},
        {"aggregator": "robust_push_sum"},
        {"aggregator": "push_sum_scaled"},
        {"compression": "topk"},
    ],
    ids=str,
)
def test_the_models_that_are_held_do_not_grow_with_the_duration(stores, keys):
    def held(_):
        return {"held": len(stores[0]().places)}

    scenario = vectors(200) | HARSH | {"topology": {"nodes": 3}, "train": {"steps": 1}, "duration": 100}
    assert run(scenario | keys, callbacks=[held]).metrics["held"].max() < 45


def test_the_network_half_does_not_grow_with_the_duration(monkeypatch):
    monkeypatch.setattr("dflsim.measure.influence.MOST_BYTES_IN_MEMORY", 1)
    scenario = vectors(200) | HARSH | {"topology": {"nodes": 3}, "duration": 900, "eval": {"every": 300}}
    tracemalloc.start()
    try:
        used = simulate(scenario, callbacks=[lambda _: {"used": tracemalloc.get_traced_memory()[0]}]).metrics[
            "used"
        ]
    finally:
        tracemalloc.stop()
    assert used[3] - used[1] < 60_000


def test_the_estimate_counts_the_models_that_wait_in_queues(stores):
    scenario = vectors(10_000) | {
        "topology": {"kind": "ring", "nodes": 4},
        "train": {"steps": 1},
        "duration": 60,
    }
    scenario |= {"aggregator": "push_sum_scaled", "eval": {"every": 60}}
    slow = scenario | {"link": {"bandwidth": 1e4}}
    held = run(slow, callbacks=[lambda _: {"held": len(stores[0]().places)}]).metrics["held"].max()
    free, queued = (estimate(load_scenario(each), True) for each in (scenario, slow))
    assert (queued.memory_bytes - free.memory_bytes) / 40_000 == pytest.approx(held, rel=0.15)
    assert free.steps == 240


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"train": {"optimizer": "adam"}, "link": {"latency": 2.5}},
        {"compression": "topk"},
        {"aggregator": "choco", "compression": "sign"},
        {"aggregator": "swift"},
        {"aggregator": "robust_push_sum"},
        {
            "aggregator": "scaffold",
            "server": {"clients": 30, "rounds": 9},
            "topology": None,
            "duration": None,
        },
    ],
    ids=str,
)
def test_the_estimate_covers_what_is_reserved(stores, keys):
    scenario = vectors(2000) | {"topology": {"nodes": 30}, "duration": 20, "channel": {"loss": 0.3}} | keys
    reserved = run(scenario, callbacks=[lambda _: {"bytes": stores[0]().bytes}]).metrics["bytes"].max()
    sizes = estimate(load_scenario(scenario), True)
    expected = sizes.fixed_bytes + np.dot((sizes.versions, sizes.packets), sizes.row_bytes)
    assert 0.7 * expected < reserved <= expected
