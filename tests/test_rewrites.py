"""The faster forms of a recorded function give what the function gives."""

import pytest
import torch
import torch.nn.functional as F
from naive.comparison import GOSSIP, compare, compressed, run

from dflsim.compute import capture, device
from dflsim.compute.tracing import interpreter, pooling, rewrites
from dflsim.compute.tracing.kernels import Kernels
from dflsim.compute.tracing.recording import aten, record


def tensors(seed, *shapes):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def with_gradient(network):
    def function(images, weight):
        with torch.enable_grad():
            weight = weight.data.requires_grad_()
            outputs = network(F.conv2d(images, weight))
            return [outputs, *torch.autograd.grad(outputs.square().sum(), weight)]

    return function


def test_the_interpreter_gives_the_same_bits_at_every_call():
    def function(inputs, weight):
        hidden = F.layer_norm(inputs @ weight, [4]).tanh() / 3 + torch.tensor([1.0, 2, 3, 4])
        left, right = hidden.split(2, 1)
        return [torch.cat([right, left * 2], 1).log_softmax(1), hidden.max(0).indices.to(torch.float64)]

    recording = record(function, tensors(0, (5, 3), (3, 4)))
    fast = interpreter.interpreted(recording.graph, recording.constants)
    for seed in range(1, 6):
        arguments = tensors(seed, (5, 3), (3, 4))
        torch.testing.assert_close(list(fast(*arguments)), function(*arguments), rtol=0, atol=0)


def test_results_are_the_same_without_the_interpreter(monkeypatch):
    scenario = GOSSIP | compressed("topk") | {"compute": {"batched": False}}
    expected = run(scenario).result.summary["weights_hash"]
    monkeypatch.setattr(interpreter, "_C", None)
    assert run(scenario).result.summary["weights_hash"] == expected


def reused(features):
    rectified = features.relu()
    return F.max_pool2d(rectified, 2) + rectified.mean()


POOLINGS = {
    "plain": lambda features: F.max_pool2d(features.relu(), 2),
    "in place": lambda features: F.max_pool2d(features.relu_(), 2),
    "ragged": lambda features: F.max_pool2d(features.relu(), (3, 2)),
    "overlapping": lambda features: F.max_pool2d(features.relu(), 3, 2),
    "padded": lambda features: F.max_pool2d(features.relu(), 2, padding=1),
    "ceiling": lambda features: F.max_pool2d(features.relu(), 2, ceil_mode=True),
    "dilated": lambda features: F.max_pool2d(features.relu(), 2, dilation=2),
    "changed later": lambda features: F.max_pool2d(features.relu(), 2).sub_(1),
    "no relu": lambda features: F.max_pool2d(features, 2),
    "relu used twice": reused,
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_keeps_its_values_and_gradients(name, training):
    def forward(images, weight):
        return [POOLINGS[name](F.conv2d(images, weight))]

    function, shapes = with_gradient(POOLINGS[name]) if training else forward, [(3, 2, 9, 11), (4, 2, 3, 3)]
    recording = record(function, tensors(0, *shapes))
    pooling.rewrite_pooling(recording.graph)
    arguments = tensors(1, *shapes)
    torch.testing.assert_close(list(rewrites.as_recorded(recording)(*arguments)), function(*arguments))
    if name == "plain":
        calls = [node.target for node in recording.graph.nodes]
        assert calls.index(aten.relu.default) > calls.index(
            pooling.POOL if training else aten.maximum.default
        )


@pytest.mark.parametrize("model", [{}, {"model.norm": "batch", "model.dropout": 0.2, "train.momentum": 0.5}])
def test_full_waves_agree_with_the_naive_simulator(monkeypatch, model):
    checked, calls = capture.Captures._checked, []
    monkeypatch.setattr(device, "CPU_TASK_BYTES", 1)
    monkeypatch.setattr(
        capture.Captures, "_checked", lambda *given: calls.append(checked(*given)) or calls[-1]
    )
    compare(GOSSIP, {"nodes.period": 1, "ties": "together", "data.dataset.train_rows": 80} | model)
    assert calls
    assert all(calls)


@pytest.mark.parametrize("batched", [False, True])
def test_deep_networks_take_the_fast_path_although_rounding_flips_their_relus(monkeypatch, batched):
    trace, kernels = Kernels._trace, []
    monkeypatch.setattr(
        Kernels, "_trace", lambda *arguments: kernels.append(trace(*arguments)) or kernels[-1]
    )
    data = {"kind": "synthetic", "image": [3, 32, 32], "train_rows": 16, "test_rows": 2}
    scenario = {"server": {"clients": 1, "rounds": 1}, "data": {"dataset": data}, "model": "dflaa_cnn"}
    run(scenario, {"train": {"batch_size": 8, "steps": 1}, "compute.batched": batched})
    assert kernels
    assert all(kernel.one and (kernel.many or not batched) for kernel in kernels)
