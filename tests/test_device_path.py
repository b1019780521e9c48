"""What can be checked of the CUDA path without a GPU."""

import math
from dataclasses import replace

import pytest
import torch
from naive.comparison import GOSSIP, SERVER, cases, compressed, method, run
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import dflsim
from benchmarks.card_work import count_work
from benchmarks.stand_in import repeating, stand_in_card
from dflsim.compute import capture, checks, plan, scheduler
from dflsim.compute.device import Device
from dflsim.compute.executor import Executor
from dflsim.compute.precision import cuda_precision
from dflsim.compute.store import Store
from dflsim.compute.tracing.kernels import GLOBAL_STATE
from dflsim.core.framing import Layout
from dflsim.core.operations import Program
from dflsim.errors import WrongResultError
from dflsim.runner.assembly import assemble
from dflsim.scenario.build import build_network
from dflsim.scenario.estimate import estimate
from dflsim.scenario.loading import load_scenario

NOISY = {"data.augment": ["crop", "flip"], "model.norm": "batch", "model.dropout": 0.2}
CONVOLVING = torch.nn.Conv2d(1, 3, 4), torch.nn.Flatten()
METHODS = cases(
    dense={},
    topk=compressed("topk"),
    randk_median=compressed("randk") | method("median") | {"attack": "gaussian"},
    trimmed_mean=method("trimmed_mean") | {"attack": "alie"},
    clipped_gossip=method("clipped_gossip") | compressed("topk"),
    swift=method("swift"),
    robust_push_sum=method("robust_push_sum"),
    choco=method("choco") | compressed("qsgd"),
    tracking=method("gradient_tracking"),
    krum_powersgd=method("krum") | compressed("powersgd") | {"server.lr": 1},
    server_topk=compressed("topk") | {"server.lr": 1},
    cser=method("cser", reset_every=2) | compressed("sign") | {"server.lr": 1},
    scafcom=method("scafcom") | compressed("topk") | {"server.lr": 1},
)


def base_of(overrides):
    return SERVER if "server.lr" in overrides else GOSSIP


class NoReads(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # Traces and captures are checked once, under this lock.
        if not GLOBAL_STATE._is_owned():
            NoReads.calls += 1
            assert torch.Tag.data_dependent_output not in func.tags, func
            assert torch.Tag.dynamic_output_shape not in func.tags or func is torch.ops.aten.index.Tensor, (
                func
            )
        return func(*args, **(kwargs or {}))

    @classmethod
    def _should_skip_dynamo(cls):
        return False


class NoCopiesToHost(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        copies = torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.cpu, torch.Tensor.__array__
        assert GLOBAL_STATE._is_owned() or func not in copies, func
        return func(*args, **(kwargs or {}))


def run_guarded(monkeypatch, overrides):
    """Every task runs on the stand-in, under both guards."""

    def guarded(run_task, after):
        def task():
            with NoReads(), NoCopiesToHost():
                run_task()

        return scheduler.Task(task, after)

    monkeypatch.setattr(plan, "Task", guarded)
    monkeypatch.setattr(checks.FirstCalls, "run", lambda _, function, *given: function.run(*given))
    monkeypatch.setattr("dflsim.compute.learner.Learner._compare_with_cpu", lambda _: None)
    NoReads.calls = 0
    with stand_in_card():
        return run(GOSSIP, overrides).result


@cases(
    adam={"train.optimizer": "adam", "train.lr": 0.01} | compressed("topk"),
    sgd={"train.momentum": 0.9, "train.nesterov": True, "train.clip": 1, "train.schedule": "cosine"},
    own={"train.objective": torch.nn.CrossEntropyLoss(), "train.optimizer": "adamw", "train.lr": 0.01}
    | {"train.proximal": 0.1, "train.steps": [1, 2, 3, 2, 1], "duration": 3},
)
def test_nothing_waits_for_the_card_between_evaluations(monkeypatch, overrides):
    result = run_guarded(monkeypatch, NOISY | overrides | {"attack": "label_flip"})
    assert result.summary["status"] == "complete"
    assert NoReads.calls > 500


def test_the_guard_catches_a_read(monkeypatch):
    class Peeking(dflsim.ValueRule):
        def combine(self, own, values, arrived, state):
            return own * float(own.norm() > 0)

    with pytest.raises(AssertionError, match="_local_scalar_dense"):
        run_guarded(monkeypatch, {"aggregator": Peeking()})


@METHODS
def test_methods_run_on_a_device_that_has_no_values(overrides):
    """PyTorch's meta device refuses any read, and most arithmetic with a tensor left on the CPU."""
    scenario, layout = load_scenario(base_of(overrides), overrides), Layout(300, 16, 64, ((14, 20), (20,)))
    network, program = build_network(scenario), Program(layout)
    owners = {"node": network.node_count, "link": len(network.graph.sources), "server": 1}
    store = Store(layout, Device(torch.device("meta"), 2**30), owners)
    honest = ~scenario.attack.attackers(network.graph.names[: network.node_count], 0)
    simulation = assemble(scenario, network, program, [10] * network.node_count, honest)
    with scheduler.Threads(1) as threads:
        executor = Executor(store, threads, 1)
        executor.first_calls = None
        while not simulation.finished:
            simulation.run_window(16)
            simulation.log.clear()
            executor.run(program.cut())
    assert len({model.id for model in simulation.models()} & store.places.keys()) > 0
    assert {matrix.tensor.device.type for matrix in [store.models.values, *store.states.values()]} == {"meta"}


@METHODS
def test_the_cards_plan_gives_the_cpus_models(overrides):
    expected = run(base_of(overrides), overrides)
    with stand_in_card():
        found = run(base_of(overrides), overrides)
    torch.testing.assert_close(found.history, expected.history, atol=2e-5, rtol=2e-5)
    for figure in ("chunk_aoi", "bytes_sent", "events_hash", "bias"):
        assert found.result.summary[figure] == pytest.approx(expected.result.summary[figure])


@pytest.mark.parametrize("batched", [True, False])
def test_graphs_replay_noise_batch_norm_and_short_batches(monkeypatch, batched):
    monkeypatch.setattr(capture, "LEAST_GRAPH_BYTES", 0)
    graphs, overrides = [], NOISY | {"train.momentum": 0.9, "train.lr": 0.02, "compute.batched": batched}
    with stand_in_card(graph=lambda call: graphs.append(call) or repeating(call)):
        found = run(GOSSIP, overrides).history
    torch.testing.assert_close(found, run(GOSSIP, overrides).history, atol=1e-4, rtol=1e-4)
    assert len(graphs) > 2


@pytest.mark.parametrize(
    ("model", "form"),
    [("mlp", capture.WaveGraphs), (torch.nn.Sequential(*CONVOLVING), capture.NodeGraphs)],
    ids=["mlp", "convolution"],
)
def test_only_models_that_convolve_get_a_graph_for_each_node(monkeypatch, model, form):
    used, call = set(), capture.Captures.call
    monkeypatch.setattr(capture.Captures, "call", lambda *given: used.add(type(given[0])) or call(*given))
    with stand_in_card():
        run(GOSSIP, {"model": model})
    # The comparison with the CPU records a wave there.
    assert used == {form, capture.Captures}


def test_a_failed_capture_goes_on_uncaptured():
    def failing(call):
        raise RuntimeError("operation not permitted when stream is capturing")

    with stand_in_card(graph=failing):
        torch.testing.assert_close(run(GOSSIP).history, run(GOSSIP, {"compute.cuda_graphs": False}).history)


def test_a_graph_that_replays_nothing_stops_the_run():
    with (
        stand_in_card(graph=lambda call: (lambda: None, call())),
        pytest.raises(WrongResultError, match="graph"),
    ):
        run(GOSSIP)


def test_a_card_that_mixes_wrongly_stops_the_run(monkeypatch):
    upload = Device.upload

    def spoiling_masks(device, array):
        return upload(device, ~array if device.is_card and array.dtype == "uint8" else array)

    monkeypatch.setattr(Device, "upload", spoiling_masks)
    with stand_in_card(), pytest.raises(WrongResultError, match="training on the GPU"):
        run(GOSSIP)


def test_a_function_that_differs_from_the_cpus_stops_the_run():
    class Unsteady(dflsim.Quantizer):
        def quantize(self, vector, rng):
            return vector + torch.rand_like(vector)

    with stand_in_card(), pytest.raises(WrongResultError, match="on the GPU, 'update'"):
        run(SERVER, compressed(Unsteady))


def test_a_few_graph_sizes_serve_every_wave():
    with stand_in_card():
        sizes = list(map(capture.WaveGraphs(1, 1024)._capacity, range(1, 1025)))
    assert all(nodes <= size <= 1.5 * nodes for nodes, size in enumerate(sizes, 1))
    assert len(set(sizes)) <= 2 * math.log2(1024)


def test_the_work_of_a_wave_does_not_grow_with_its_nodes():
    def calls_in_a_wave(nodes):
        keys = {
            "topology.nodes": nodes,
            "nodes.period": 1,
            "ties": "together",
            "data.dataset.train_rows": 800,
        }
        return nodes * count_work(load_scenario(GOSSIP, keys | compressed("topk")), graphs=False)["outside"]

    assert 10 < calls_in_a_wave(50) == pytest.approx(calls_in_a_wave(5), rel=0.05)


def test_windows_follow_the_size_of_the_card():
    data = {"dataset": {"kind": "synthetic", "image": [3, 32, 32]}}
    sizes = estimate(load_scenario({"topology": {"nodes": 100}, "data": data, "model": "resnet9"}), False)
    sizes = replace(sizes, row_bytes=(4 * sizes.parameters, 0))
    small, large = (sizes.on_card(gigabytes * 2**30).window_steps for gigabytes in (16, 80))
    assert sizes.window_steps < small < 100 < large


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_cudnn_flags_work_under_the_precision_of_a_cuda_run(precision):
    before = torch.backends.cudnn.allow_tf32
    with cuda_precision("cuda", precision):
        assert (
            torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == (precision == "tf32")
        )
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
    assert torch.backends.cudnn.allow_tf32 == before
