"""Models, data, a loss, a metric and an aggregator as a user would write them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import dflsim


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(784, width), nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.hidden(images.view(len(images), -1)).relu())


class ByCompleteness(dflsim.WeightingRule):
    def weigh(self, inbox: Sequence[dflsim.Message], node: dflsim.Node) -> list[float]:
        return [message.completeness / (1 + message.age) for message in inbox]


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(outputs, targets)


def macro_f1(outputs: Tensor, targets: Tensor) -> Tensor:
    guesses, classes = outputs.argmax(1), outputs.shape[1]
    right = targets[guesses == targets].bincount(minlength=classes)
    return (2 * right / (guesses.bincount(minlength=classes) + targets.bincount(minlength=classes))).nanmean()


LETTERS, POSITIONS = 64, 40


def generated_text() -> dict[str, NDArray[np.int64]]:
    """Each letter has four likely successors."""
    rng, rows = np.random.default_rng(0), 3400
    successors, text = rng.integers(LETTERS, size=(LETTERS, 4)), [rng.integers(LETTERS, size=rows)]
    for _ in range(POSITIONS):
        text.append(successors[text[-1], rng.choice(4, rows, p=[0.55, 0.25, 0.15, 0.05])])
    x, y = np.transpose(text[:-1]), np.transpose(text[1:])
    return {"train_x": x[200:], "train_y": y[200:], "test_x": x[:200], "test_y": y[:200]}


class CharacterLSTM(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embedding, self.out = nn.Embedding(LETTERS, 8), nn.Linear(width, LETTERS)
        self.lstm = nn.LSTM(8, width, layers, batch_first=True)

    def forward(self, letters: Tensor) -> Tensor:
        return self.out(self.lstm(self.embedding(letters))[0])


class CharacterTransformer(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embedding, self.out = nn.Embedding(LETTERS, width), nn.Linear(width, LETTERS)
        self.places = nn.Parameter(torch.zeros(POSITIONS, width))
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True), 2
        )

    def forward(self, letters: Tensor) -> Tensor:
        causal = nn.Transformer.generate_square_subsequent_mask(POSITIONS, letters.device)
        return self.out(self.encoder(self.embedding(letters) + self.places, causal))
