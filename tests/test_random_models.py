"""Small modules with random habits, under random optimizers, train as they do in plain PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F
from naive.comparison import GOSSIP, compare
from torch import nn

EDITS = [
    lambda maps: maps.view(len(maps), -1)[:, :1].zero_(),
    lambda maps: maps.flatten(1)[:, 5].mul_(0.5),
    lambda maps: maps.flatten(2).transpose(1, 2)[:, 3].add_(1),
    lambda maps: maps.permute(0, 2, 3, 1)[..., 0].neg_(),
    lambda maps: maps.reshape(-1, 4)[:, 1].mul_(2),
    lambda maps: maps.contiguous()[:, 1, 1:3].fill_(0.5),
    lambda maps: maps.diagonal(dim1=2, dim2=3).sub_(0.2),
    lambda maps: maps.detach().view(-1)[::7].zero_(),
    # These edit a copy, which must stay one.
    lambda maps: maps.permute(0, 2, 3, 1).reshape(len(maps), -1)[:, :5].zero_(),
    lambda maps: maps.transpose(2, 3).contiguous().mul_(3),
]

HOOKS = [
    lambda parameter: parameter.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01)),
    lambda parameter: parameter.register_hook(lambda gradient: gradient - gradient.mean()),
    lambda parameter: parameter.register_post_accumulate_grad_hook(lambda own: [own.grad.mul_(2), None][1]),
    lambda parameter: parameter.requires_grad_(False),
]

TRAININGS = [
    {"lr": 0.1, "weight_decay": 0.3},
    {"lr": 0.05, "weight_decay": 0.3, "momentum": 0.7, "clip": 0.3},
    {"lr": 0.1, "weight_decay": 0.1, "proximal": 0.5},
    {"lr": 0.05, "optimizer": {"kind": "torch.optim:Adagrad", "eps": 0.1, "weight_decay": 0.2}},
]


class Stage(nn.Module):
    def __init__(self, rng, channels):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 4, 3, padding=1, groups=rng.choice([1, channels]))
        self.edits = rng.sample(range(len(EDITS)), rng.randint(0, 2))
        self.after = rng.choice([nn.Identity(), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.Dropout2d(0.2)])
        self.unused = rng.choice([nn.Identity(), nn.Linear(2, 2)])
        self.register_buffer("table", torch.rand(4, 4) + 0.5, persistent=rng.random() < 0.7)
        self.residual = channels == 4 and rng.random() < 0.5

    def forward(self, images):
        maps = self.convolution(images)
        for edit in self.edits:
            EDITS[edit](maps)
        if self.residual:
            maps += images
        return self.after(maps * self.table).tanh()


class Habits(nn.Module):
    CONSTANTS = ("stages.0.table", "stages.1.table")

    def __init__(self, choices):
        super().__init__()
        rng = random.Random(choices)
        self.stages = nn.Sequential(*(Stage(rng, channels) for channels in (1, 4)[: rng.randint(1, 2)]))
        self.pool, self.last = rng.choice([F.max_pool2d, F.avg_pool2d]), nn.Linear(16, 3)
        for parameter in rng.sample(list(self.parameters()), 2):
            rng.choice(HOOKS)(parameter)

    def forward(self, images):
        return self.last(self.pool(self.stages(images), 2).flatten(1))


@pytest.mark.parametrize("seed", range(4))
def test_a_random_module_trains_as_in_pytorch(seed):
    train = TRAININGS[seed % len(TRAININGS)] | {"steps": 2, "batch_size": 12}
    scenario = {
        "duration": 2,
        "topology": {"kind": "ring", "nodes": 3},
        "nodes": {"period": 1},
        "train": train,
    }
    assert compare(GOSSIP | scenario, {"seed": seed, "model": {"kind": Habits, "choices": seed}}).traced
