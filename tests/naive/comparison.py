"""Runs a scenario both ways, and small scenarios to do that with."""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import dflsim
from dflsim.scenario.loading import load_scenario
from naive.gossip import gossip
from naive.server import server_of
from naive.whole import WholeServer, has_whole_server
from naive.world import World

DEVICE = os.environ["DFLSIM_TEST_DEVICE"]

# The model is small and no two pixels are alike, so that rounding all but never decides a top-k or a sign.
TINY = {
    "channel": {"loss": {"uniform": [0.1, 0.6]}, "chunk_bytes": 64},
    "nodes": {"period": {"uniform": [0.6, 1.6]}},
    "data": {
        "dataset": {"kind": "synthetic", "image": [1, 4, 4], "classes": 3, "train_rows": 68, "test_rows": 20}
    },
    "model": {"kind": "mlp", "hidden": [6]},
    "train": {"lr": 0.2, "steps": 2, "batch_size": 8},
    "eval": {"every": 3},
}
GOSSIP = TINY | {"duration": 6, "topology": {"kind": "erdos_renyi", "nodes": 5, "degree": 2}}
SERVER = TINY | {"server": {"clients": 5, "participation": 0.6, "rounds": 6}}


@dataclass
class Outcome:
    result: dflsim.RunResult
    history: torch.Tensor
    """Evaluations by nodes by coordinates."""
    warnings: list[str]

    @property
    def models(self):
        return self.history[-1]

    @property
    def traced(self):
        return not any("a node at a time" in warning for warning in self.warnings)


def run(base, overrides=(), **options):
    history = []

    def keep(snapshot):
        history.append(torch.stack([snapshot.weights(node) for node in range(len(snapshot.names))]))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = dflsim.run(base, overrides=overrides, callbacks=[keep], device=DEVICE, threads=1, **options)
    return Outcome(result, torch.stack(history).cpu(), [str(warning.message) for warning in caught])


def method(kind, **options):
    return {"aggregator": {"kind": kind, **options}}


def compressed(kind, feedback=None, **options):
    return {"compression": {"kind": kind, "feedback": feedback, **options}}


def cases(**named):
    """Parametrizes a test by named sets of overrides."""
    return pytest.mark.parametrize("overrides", named.values(), ids=named)


def compare(base, overrides, tolerance=2e-5):
    """Asserts that dflsim, batched and not, ends with the naive models, losses and bytes."""
    outcomes = [run(base, overrides | {"compute.batched": batched}) for batched in (False, True)]
    world = World(load_scenario(base, overrides), outcomes[0].traced)
    server = WholeServer if has_whole_server(world.scenario) else server_of
    expected = torch.stack(server(world).run() if world.scenario.server else gossip(world))
    # A server's model is scored with the first client's counters.
    learners = world.learners[:1] * world.nodes if world.scenario.server else world.learners
    losses = [learner.test_loss(model) for learner, model in zip(learners, expected, strict=True)]
    assert (expected[0] - world.initial[0])[: world.d].abs().max() > 100 * tolerance
    for outcome in outcomes:
        assert outcome.result.summary["status"] == "complete"
        torch.testing.assert_close(outcome.models, expected, atol=tolerance, rtol=tolerance)
        assert outcome.result.summary["bytes_sent"] == world.bytes_sent
        assert outcome.result.nodes["loss"].to_numpy() == pytest.approx(
            np.array(losses), 10 * tolerance, 1e-5
        )
    return outcomes[0]
