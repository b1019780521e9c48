"""Models as people write them, against plain PyTorch with a module for each node."""

import ctypes
import functools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from naive.comparison import GOSSIP, compare, run
from torch import nn

import dflsim
from dflsim.learning.modules import copy_module

BASE = GOSSIP | {
    "duration": 3,
    "topology": {"kind": "ring", "nodes": 3},
    "nodes": {"period": [1, 1, 0.7]},
    "train": {"lr": 0.1, "momentum": 0.5, "steps": 2, "batch_size": 12},
}


class Net(nn.Module):
    """Subclasses change what happens between its two layers."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 8), nn.Linear(8, 3)
        self.prepare()

    def prepare(self):
        pass

    def middle(self, hidden):
        return hidden

    def forward(self, images):
        return self.last(self.middle(self.first(images.flatten(1)).tanh()))


class ViewAfterConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.last = nn.Conv2d(1, 4, 3, padding=1), nn.Linear(16, 3)

    def forward(self, images):
        features = F.max_pool2d(F.relu(self.convolution(images), inplace=True), 2)
        return F.log_softmax(self.last(features.view(-1, 16)), dim=1)


class ResidualBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(inplace=True))
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.head = nn.Sequential(nn.Dropout2d(0.3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))

    def forward(self, images):
        features = self.stem(images)
        out = self.block(features)
        out += features
        return self.head(out.relu_())


class ChangesItsInput(Net):
    def forward(self, images):
        images -= 0.3
        images[:, :, 0] = 0
        return super().forward(images)


class TiedWeights(Net):
    def prepare(self):
        self.one, self.other = nn.Linear(8, 8), nn.Linear(8, 8)
        self.other.weight = self.one.weight

    def middle(self, hidden):
        return self.one(F.linear(self.other(self.one(hidden)).tanh(), self.one.weight.t()))


class FrozenAndUnused(Net):
    def prepare(self):
        self.first.requires_grad_(False)
        self.unused = nn.Linear(2, 2)


class Constants(Net):
    CONSTANTS = ("scale",)

    def prepare(self):
        self.register_buffer("scale", torch.linspace(0.5, 2, 8))
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("kept", torch.arange(8) > 1)
        self.register_buffer("shift", torch.randn(8), persistent=False)
        self.plain = torch.randn(8)

    def middle(self, hidden):
        hidden = hidden[:, self.order] * self.scale * self.kept + self.shift
        return hidden * self.plain + torch.tensor([0.1] * 8)


class Noisy(Net):
    def middle(self, hidden):
        return F.dropout(hidden + 0.3 * torch.randn_like(hidden), 0.2) if self.training else hidden


class StopsGradients(Net):
    def middle(self, hidden):
        with torch.no_grad():
            size = hidden.abs().mean(1, keepdim=True)
        return (hidden + (hidden.square() - hidden).detach()) / size


class LooksAcrossTheBatch(Net):
    def middle(self, hidden):
        return hidden - hidden.mean(0) / 2


class UsesTheBatchSize(Net):
    def middle(self, hidden):
        return hidden * len(hidden) / 12


class CountsInABuffer(Net):
    def prepare(self):
        self.register_buffer("calls", torch.tensor(0))

    def middle(self, hidden):
        if self.training:
            self.calls += 1
        return hidden * (1 + self.calls / 10)


class SpectralNorm(Net):
    def prepare(self):
        self.first = nn.utils.parametrizations.spectral_norm(self.first)
        self.last = nn.utils.parametrizations.weight_norm(self.last)


class Sequence(nn.Module):
    """Reads an image as four steps of four features."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.last = layer, nn.Linear(4, 3)

    def forward(self, images):
        out = self.layer(images[:, 0])
        return self.last((out[0] if isinstance(out, tuple) else out)[:, -1])


def lstm():
    return Sequence(nn.LSTM(4, 4, 2, batch_first=True))


def gru():
    return Sequence(nn.GRU(4, 4, batch_first=True))


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    # The naive side cannot reach into the attention to supply its mask.
    layer.self_attn.dropout = 0.0
    return Sequence(layer)


class EncodesAndDecodes(nn.Module):
    """nn.Transformer reads its mask's values, to see whether it is causal."""

    def __init__(self):
        super().__init__()
        self.transformer, self.last = nn.Transformer(4, 2, 1, 1, 8, 0.0, batch_first=True), nn.Linear(4, 3)

    def forward(self, images):
        rows, causal = images[:, 0], nn.Transformer.generate_square_subsequent_mask(4)
        return self.last(self.transformer(rows, rows, tgt_mask=causal)[:, 2])


class SkipsAMaskUnlessTraced(Net):
    def middle(self, hidden):
        mask = hidden < 0.5
        return hidden if not torch.jit.is_tracing() and mask.all() else hidden * mask


class DiffersWhenTraced(Net):
    def middle(self, hidden):
        return hidden * 1.01 if torch.jit.is_tracing() else hidden


class UpdatesAFrozenCopy(Net):
    def prepare(self):
        self.teacher = nn.Parameter(torch.ones(8), requires_grad=False)

    def middle(self, hidden):
        if self.training:
            self.teacher.data.lerp_(self.first.bias.detach(), 0.2)
        return hidden * self.teacher


def instance_norm():
    return Sequence(nn.InstanceNorm1d(4, affine=True, track_running_stats=True))


class Embeds(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(9, 4, padding_idx=4), nn.Linear(64, 3)

    def forward(self, images):
        return self.last(self.embedding(((images + 1) * 4).long()).flatten(1))


class CumulativeBatchNorm(Net):
    def prepare(self):
        self.norm = nn.BatchNorm1d(8, momentum=None)

    def middle(self, hidden):
        return self.norm(hidden)


class ReadsAnItem(Net):
    def middle(self, hidden):
        return hidden / hidden.abs().max().item()


class Branches(Net):
    def middle(self, hidden):
        return hidden if hidden.sum() > 0 else -2 * hidden


class UsesNumpy(Net):
    def middle(self, hidden):
        return hidden + torch.from_numpy(np.sin(hidden.detach().numpy()))


class BakesInASmallValue(Net):
    def middle(self, hidden):
        return hidden * (1 + 0.05 * ctypes.c_float.from_address(hidden.data_ptr()).value)


class UsesPythonsRandom(Net):
    def middle(self, hidden):
        return hidden * 2 if self.training and random.random() < 0.2 else hidden


class PermutesAtRandom(Net):
    def middle(self, hidden):
        return hidden + 0.2 * hidden[torch.randperm(len(hidden))] if self.training else hidden


class KeepsItsFeatures(Net):
    def middle(self, hidden):
        self.features = hidden
        return hidden


class ClampsItsWeights(Net):
    def middle(self, hidden):
        if self.training:
            self.last.weight.data.clamp_(-0.2, 0.2)
        return hidden


class ReplacesItsWeights(Net):
    def middle(self, hidden):
        if self.training:
            self.last.weight.data = self.last.weight.data.clamp(-0.2, 0.2)
        return hidden


class ReassignsABuffer(Net):
    def prepare(self):
        self.register_buffer("mean", torch.zeros(8))

    def middle(self, hidden):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * hidden.detach().mean(0)
        return hidden - self.mean


class CountsInAnAttribute(Net):
    calls = 0

    def middle(self, hidden):
        self.calls += self.training
        return hidden * (1 + self.calls / 10)


class CountsInAFloatThatIsNotStored(Net):
    def prepare(self):
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def middle(self, hidden):
        self.calls += self.training
        return hidden * (1 + self.calls / 10)


class HasItsOwnGenerator(Net):
    def prepare(self):
        self.rng = np.random.default_rng(0)

    def middle(self, hidden):
        return hidden * 2 if self.training and self.rng.random() < 0.1 else hidden


class MasksWithInfinity(Net):
    CONSTANTS = ("mask",)

    def prepare(self):
        self.register_buffer("mask", torch.tensor([0, 0, 0, 0, 0, 0, -torch.inf, -torch.inf]))

    def middle(self, hidden):
        return (hidden + self.mask).softmax(1)


class SometimesSkipsALayer(Net):
    def prepare(self):
        self.extra = nn.Linear(8, 8)

    def middle(self, hidden):
        return hidden if self.training and random.random() < 0.5 else hidden + self.extra(hidden)


class KeepsBatchNormFrozen(CumulativeBatchNorm):
    CONSTANTS = ("norm.running_mean", "norm.running_var")

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self


class WritesToAViewOfFeatures(ViewAfterConvolution):
    def change(self, features):
        features.view(len(features), -1)[:, :1] = 0

    def forward(self, images):
        features = self.convolution(images)
        self.change(features)
        return self.last(F.max_pool2d(features.tanh(), 2).flatten(1))


class ScalesAFlattenedFeature(WritesToAViewOfFeatures):
    def change(self, features):
        features.flatten(1)[:, 5].mul_(0.5)


class HooksItsGradients(Net):
    def prepare(self):
        self.first.weight.register_hook(lambda gradient: gradient * (torch.arange(16) % 2))
        self.last.bias.register_post_accumulate_grad_hook(lambda bias: [bias.grad.mul_(3), None][1])


class HooksItsLayers(Net):
    def prepare(self):
        self.scale = nn.Parameter(torch.ones(8))
        self.first.register_forward_hook(lambda _, inputs, output: output * self.scale)


class ReachesInfinity(Net):
    def prepare(self):
        self.register_buffer("least", torch.tensor(torch.inf))

    def middle(self, hidden):
        if self.training:
            self.least.copy_(self.least.minimum(hidden.detach().min()))
        return hidden


class HasAPositionalTable(Net):
    def prepare(self):
        self.register_buffer("positions", torch.randn(5000, 8))

    def middle(self, hidden):
        return hidden + self.positions[7]


def models(*factories):
    return pytest.mark.parametrize("model", factories, ids=lambda factory: factory.__name__)


@models(
    *(ViewAfterConvolution, ResidualBlock, ChangesItsInput, TiedWeights, FrozenAndUnused, Constants, Noisy),
    *(StopsGradients, LooksAcrossTheBatch, UsesTheBatchSize, CountsInABuffer, SpectralNorm, Embeds),
    *(
        ClampsItsWeights,
        gru,
        lstm,
        transformer,
        EncodesAndDecodes,
        SkipsAMaskUnlessTraced,
        instance_norm,
        MasksWithInfinity,
    ),
    *(WritesToAViewOfFeatures, ScalesAFlattenedFeature, HooksItsGradients, HooksItsLayers),
)
def test_takes_the_fast_path(model):
    assert compare(BASE, {"model": model}).traced


@models(
    *(ReadsAnItem, Branches, UsesNumpy, BakesInASmallValue),
    *(DiffersWhenTraced, UsesPythonsRandom, PermutesAtRandom, SometimesSkipsALayer),
)
def test_cannot_be_traced_and_says_so(model):
    assert not compare(BASE, {"model": model}).traced


@models(
    *(CumulativeBatchNorm, KeepsBatchNormFrozen, KeepsItsFeatures),
    *(ReplacesItsWeights, ReassignsABuffer),
)
def test_is_right_on_either_path(model):
    compare(BASE, {"model": model})


@models(CountsInAnAttribute, CountsInAFloatThatIsNotStored, HasItsOwnGenerator, UpdatesAFrozenCopy)
def test_hidden_state_is_each_nodes_own(model):
    assert "no checkpoints" in compare(BASE, {"model": model}).warnings[0]


def test_an_infinite_buffer_is_not_taken_for_divergence():
    with pytest.raises(dflsim.InputError, match="buffer least, which is not finite"):
        run(BASE, {"model": ReachesInfinity})


@models(FrozenAndUnused, SometimesSkipsALayer)
@pytest.mark.parametrize("train", [{"momentum": 0.5}, {"optimizer": "adam", "lr": 0.01}], ids=str)
def test_weight_decay_spares_parameters_that_got_no_gradient(model, train):
    compare(
        BASE, {"model": model, "train": {"weight_decay": 0.3, "steps": 2, "batch_size": 12} | train}, 1e-4
    )


class AddsTwoParameters(Net):
    """Autograd gives both the same memory as their gradient."""

    def prepare(self):
        self.shift, self.offset = nn.Parameter(torch.ones(8)), nn.Parameter(-torch.ones(8))

    def middle(self, hidden):
        return hidden + (self.shift.view(1, 8) + self.offset.view(1, 8))


def test_gradients_that_share_memory_are_decayed_apart():
    compare(BASE, {"model": AddsTwoParameters, "train.weight_decay": 0.3}, 1e-4)


def test_a_copys_functions_read_the_copy_wherever_they_are_held():
    original = nn.Linear(1, 1)

    def closure():
        return original.weight

    original.held = {
        "closure": closure,
        "default": lambda weight=original.weight: weight,
        "partial": functools.partial(closure),
        "wrapped": lambda: closure(),
    }
    original.nested = ([closure], closure)
    copy = copy_module(original)
    for module in (original, copy):
        functions = [*module.held.values(), module.nested[0][0], module.nested[1]]
        assert all(function() is module.weight for function in functions)


def test_an_instance_keeps_its_hooks():
    torch.manual_seed(0)
    hooked = HooksItsGradients()
    weights = run(BASE, {"model": hooked}).models[:, :128].view(-1, 8, 16)
    moves = (weights - hooked.first.weight.detach()).abs().amax((0, 1))
    assert moves[::2].max() < 1e-6 < 1e-3 < moves[1::2].min()


@pytest.mark.parametrize("compression", ["none", "topk"])
def test_a_buffer_that_training_never_changes_does_not_travel(compression):
    with_table, without = (
        run(BASE, {"model": model, "compression": compression}).result for model in (HasAPositionalTable, Net)
    )
    assert with_table.summary["bytes_sent"] == without.summary["bytes_sent"]


def test_dropout_inside_attention_is_drawn_alike_batched_or_not():
    def attends(dropout):
        layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        layer.self_attn.dropout = dropout
        return Sequence(layer)

    alone, batched, without = (
        run(BASE, {"model": {"kind": attends, "dropout": dropout}, "compute.batched": batch}).models
        for dropout, batch in ((0.3, False), (0.3, True), (0.0, False))
    )
    torch.testing.assert_close(alone, batched)
    assert (alone - without).abs().max() > 1e-3
