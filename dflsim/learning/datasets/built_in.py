"""Data sets that need no file and no download."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator
lazy from sklearn.datasets import load_digits

from dflsim.core.streams import stream
from dflsim.learning.data import Data, DataShape, blank
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.memory import shared

MAX_GENERATED_BYTES = 8 * 10**9


class BuiltIn(Dataset):
    """Its keys, the seed and the number of nodes decide its rows."""

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""


class Digits(BuiltIn, kind="digits"):
    """scikit-learn's 1,797 handwritten digits of 8x8 pixels; a fixed fifth of them is the test set."""

    def shape(self, nodes: int) -> DataShape:
        return DataShape((1, 8, 8), 10, 1437, 360)

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        return shared("digits", self._read)

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        return self.load(seed, nodes, root) if labels else blank(self.shape(nodes))

    def _read(self) -> Data:
        pixels, labels = load_digits(return_X_y=True)
        images, labels = (pixels / 8 - 1).astype(np.float32).reshape(-1, 1, 8, 8), labels.astype(np.int64)
        test, train = np.split(stream(0, "digits").permutation(len(labels)), [self.shape(1).test_rows])
        return Data(images[train], labels[train], images[test], labels[test])


class Quadratic(BuiltIn, kind="quadratic"):
    """Node i minimises |w - b_i|^2 / 2 for its own standard normal b_i. Use it with `model: vector`."""

    dimension: int = Field(10, ge=1)
    """The length of w and of each b_i."""

    def shape(self, nodes: int) -> DataShape:
        return DataShape((1,), self.dimension, nodes, nodes, task="regression")

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        draws = (stream(seed, "quadratic", node) for node in range(nodes))
        targets = np.stack([each.standard_normal(self.dimension, np.float32) for each in draws])
        inputs = np.zeros((nodes, 1), np.float32)
        return Data(inputs, targets, inputs, targets, owners=np.arange(nodes))

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        return replace(blank(self.shape(nodes)), owners=np.arange(nodes))


class Synthetic(BuiltIn, kind="synthetic"):
    """Generated images, the same for every seed: a coarse pattern for each class, under noise."""

    image: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 28, 28)
    """Channels, height and width."""
    classes: int = Field(10, ge=2, le=10_000)
    """Number of classes, all equally common."""
    train_rows: int = Field(6000, ge=1)
    """Number of training images."""
    test_rows: int = Field(1000, ge=1)
    """Number of test images."""
    noise: float = Field(0.8, ge=0, le=1)
    """The share of each pixel that is uniform noise; at 1 nothing can be learnt."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        size = (self.train_rows + self.test_rows + self.classes) * math.prod(self.image)
        if size > MAX_GENERATED_BYTES:
            raise ValueError(
                f"these images take {size / 1e9:.0f} GB; the limit is {MAX_GENERATED_BYTES / 1e9:.0f}"
            )
        return self

    def shape(self, nodes: int) -> DataShape:
        return DataShape(self.image, self.classes, self.train_rows, self.test_rows)

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        return shared(self, self._generate)

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        train_y = self._labels(self.train_rows, stream(0, "synthetic train"))
        return replace(blank(self.shape(nodes)), train_y=train_y)

    def _labels(self, rows: int, draws: np.random.Generator) -> NDArray[np.int64]:
        return draws.permutation(rows) % self.classes

    def _generate(self) -> Data:
        channels, height, width = self.image
        levels = stream(0, "synthetic patterns").uniform(0, 255, (self.classes, channels, 4, 4))
        cells = (levels * (1 - self.noise)).astype(np.uint8)
        # Mirrored left to right, so that a flip keeps the class.
        from_edge = np.minimum(np.arange(width), np.arange(width)[::-1])
        patterns = cells[:, :, np.arange(height) * 4 // height][..., from_edge * 8 // width]
        train = self._noisy(patterns, self.train_rows, stream(0, "synthetic train"))
        test = self._noisy(patterns, self.test_rows, stream(0, "synthetic test"))
        return Data(*train, *test, classes=self.classes)

    def _noisy(
        self, patterns: NDArray[np.uint8], rows: int, draws: np.random.Generator
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        labels = self._labels(rows, draws)
        images = draws.integers(0, int(255 * self.noise), (rows, *self.image), np.uint8, endpoint=True)
        images += patterns[labels]
        return images, labels
