"""Small data of each task, with a model for each."""

import numpy as np
from torch import nn

ROWS, TRAIN = 64, 44


class NextToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.last = nn.Embedding(7, 5), nn.Linear(5, 8)

    def forward(self, tokens):
        return self.last(self.embedding(tokens).cumsum(1).tanh())


def two_layers():
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))


def rows_of(task):
    rng = np.random.default_rng(0)
    if task == "tokens":
        text = rng.integers(0, 7, (ROWS, 6))
        padded = np.arange(5) > rng.integers(0, 6, (ROWS, 1))
        return text[:, :-1], np.where(padded, -100, text[:, 1:])
    x = rng.normal(size=(ROWS, 6)).astype(np.float32)
    return x, {"classes": x[:, :3].argmax(1), "regression": x[:, :3] / 2, "multilabel": x[:, :3] > 0.3}[task]


def on(task, **further):
    """The `data` and `model` of a scenario."""
    x, y = rows_of(task)
    arrays = {"train_x": x[:TRAIN], "train_y": y[:TRAIN], "test_x": x[TRAIN:], "test_y": y[TRAIN:]}
    return {
        "data": {"task": task, "dataset": arrays | further},
        "model": NextToken if task == "tokens" else two_layers,
    }
