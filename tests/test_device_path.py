"""What can be checked of the CUDA path without a GPU."""

import math

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import dflsim
from dflsim.compute import cuda_graphs, learner, planning, scheduler
from dflsim.compute.executor import execute
from dflsim.compute.store import Store
from dflsim.core.framing import Layout
from dflsim.core.operations import Program
from dflsim.measure.recorder import Recorder
from dflsim.runner.assembly import assemble
from dflsim.scenario.build import build_network
from dflsim.scenario.loading import load_scenario

GOSSIP = {
    "duration": 4,
    "topology": {"kind": "erdos_renyi", "nodes": 7},
    "channel": {"loss": 0.3, "chunk_bytes": 200},
    "eval": {"every": 4, "samples": 20},
}
ROUNDS = {
    **GOSSIP,
    "duration": None,
    "topology": None,
    "server": {"clients": 6, "participation": 0.5, "rounds": 5},
}
BATCHED = {
    **GOSSIP,
    "data": {"augment": ["crop", "flip"]},
    "model": {"kind": "mlp", "hidden": [8], "norm": "batch", "dropout": 0.2},
    "compute": {"batched": True},
}


class NoReads(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        NoReads.calls += 1
        assert torch.Tag.data_dependent_output not in func.tags, func
        assert torch.Tag.dynamic_output_shape not in func.tags or func is torch.ops.aten.index.Tensor, func
        return func(*args, **(kwargs or {}))

    @classmethod
    def _should_skip_dynamo(cls):
        return False


class NoCopiesToHost(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        tensor = torch.Tensor
        assert func not in (tensor.numpy, tensor.tolist, tensor.cpu, tensor.__array__), func
        return func(*args, **(kwargs or {}))


def run_guarded(monkeypatch, scenario):
    """Every task between evaluations runs under both guards."""
    plain = planning.Task

    def guarded(run, after):
        def task():
            with NoReads(), NoCopiesToHost():
                run()

        return plain(task, after)

    monkeypatch.setattr(planning, "Task", guarded)
    monkeypatch.setattr(Store, "on_cpu", False)
    NoReads.calls = 0
    return dflsim.run(scenario, device="cpu")


@pytest.mark.parametrize(
    "train",
    [{"optimizer": "adam", "lr": 0.01}, {"momentum": 0.9, "nesterov": True, "clip": 1, "schedule": "cosine"}],
)
def test_batched_training_reads_no_values(monkeypatch, train):
    # No batch is short, since tracing a new size does read values, once.
    data = {**BATCHED["data"], "dataset": {"kind": "synthetic", "image": [1, 8, 8], "train_rows": 7 * 64}}
    result = run_guarded(monkeypatch, {**BATCHED, "data": data, "train": train, "attack": "label_flip"})
    assert result.summary["status"] == "complete"
    assert NoReads.calls > 500


def test_the_guard_catches_a_read(monkeypatch):
    class Peeking(dflsim.ValueRule):
        def combine(self, own, values, arrived, state):
            return own * float(own.norm() > 0)

    with pytest.raises(AssertionError, match="_local_scalar_dense"):
        run_guarded(monkeypatch, {**GOSSIP, "aggregator": Peeking()})


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {**GOSSIP, "aggregator": kind}
            for kind in ("dflaa", "swift", "push_sum", "robust_push_sum", "trimmed_mean")
        ),
        *({**GOSSIP, "aggregator": "median", "attack": kind} for kind in ("sign_flip", "gaussian", "alie")),
        *({**GOSSIP, "compression": kind} for kind in ("topk", "randk")),
        {**GOSSIP, "aggregator": "clipped_gossip", "compression": "topk"},
        *({**GOSSIP, "aggregator": "choco", "compression": kind} for kind in ("topk", "sign", "qsgd")),
        *({**ROUNDS, "aggregator": kind, "compression": "topk"} for kind in ("fedavg", "cser", "scafcom")),
        {**ROUNDS, "aggregator": "scaffold"},
    ],
    ids=lambda settings: "-".join(settings.get(key, "") for key in ("aggregator", "compression", "attack")),
)
def test_methods_run_on_a_device_that_has_no_values(settings):
    """PyTorch's meta device refuses any read, and most arithmetic with a tensor left on the CPU."""
    scenario, layout = load_scenario(settings), Layout(parameters=300, statistics=16, chunk_bytes=200)
    network, store = build_network(scenario), Store(layout, torch.device("meta"))
    program = Program(layout, store.release)
    honest = ~scenario.attack.attackers(network.graph.names[: network.node_count], 0)
    simulation = assemble(scenario, network, program, [10] * network.node_count, honest, 16)
    recorder = Recorder(scenario, simulation, program, computes=True)
    with scheduler.Threads(1) as workers:
        for log, _ in simulation.windows():
            execute(recorder.observe(log), store, workers, None)
    assert {store.vector(model).device.type for model in simulation.models()} == {"meta"}
    assert {tensor.device.type for state in store.states.values() for tensor in state.values()} <= {"meta"}


def test_replaying_from_fixed_memory_changes_nothing(monkeypatch):
    """A stand-in for graph capture: like a graph, it can only repeat a call on the same tensors."""
    captures = []

    def capture(call):
        result = call()
        captures.append(result.shape)
        return lambda: result.copy_(call()), result

    def final_models(scenario):
        seen = []

        def keep(snapshot):
            seen.append([snapshot.weights(node) for node in range(7)])

        # As on CUDA, one thread uses the graphs.
        dflsim.run(scenario, device="cpu", threads=1, callbacks=[keep])
        return torch.stack(seen[-1])

    scenario = {**BATCHED, "nodes": {"period": {"uniform": [0.3, 1]}}, "train": {"momentum": 0.9}}
    expected = final_models(scenario)
    monkeypatch.setattr(learner, "replayer_for", lambda *_: cuda_graphs.Replayer(capture))
    torch.testing.assert_close(final_models(scenario), expected, rtol=1e-4, atol=1e-5)
    assert len(set(captures)) > 2


def test_a_few_graph_sizes_serve_every_wave():
    sizes = [cuda_graphs.padded_count(nodes) for nodes in range(1, 1025)]
    assert all(nodes <= size <= 1.5 * nodes for nodes, size in enumerate(sizes, 1))
    assert len(set(sizes)) <= 2 * math.log2(1024)
