"""A data set in memory, and what is known about it before it is read."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from dflsim.learning.normalization import Normalization

Task = Literal["classes", "regression", "multilabel", "tokens"]
Inputs = Literal["images", "as_is"]

PADDING = -100
"""The target at a position that is not scored."""
NO_NODE = -1
"""The owner of a validation row, and of a test row whose client has no training rows."""

_BLACK = torch.tensor(-1.0)
_PIXEL_STEP = float(np.nextafter(np.float32(2 / 255), 0))
"""Rounded down, so that white does not pass 1."""


@dataclass(frozen=True)
class DataShape:
    """Enough to build a model and to plan a run."""

    inputs: tuple[int, ...]
    """The shape of one row; (channels, height, width) for images."""
    outputs: int
    """The number of classes, tokens or labels, or the length of a regression target."""
    train_rows: int
    """Given validation rows count among them."""
    test_rows: int
    task: Task = "classes"
    integer_inputs: bool = False
    """Whether rows reach the model as int64, as token ids must."""
    validation_rows: int = 0
    """How many of the training rows, the last ones, were given for validation."""
    input_names: tuple[str, ...] | None = None
    """The names of several inputs, such as input_ids and attention_mask; a row is then (keys, positions)."""
    positions: int = 0
    """For tokens, the targets in a row."""

    @property
    def regression(self) -> bool:
        return self.task == "regression"

    @property
    def images(self) -> bool:
        return len(self.inputs) == 3 and not self.integer_inputs

    def without_validation(self) -> Self:
        return replace(self, train_rows=self.train_rows - self.validation_rows, validation_rows=0)


@dataclass(frozen=True, eq=False)
class Data:
    """Runs in one process share these arrays, so nothing may write to them.

    Inputs are uint8 images [N, C, H, W], float32, or int64 token ids. Targets are int64 [N] for classes,
    float32 [N, outputs] for regression, float32 0 or 1 [N, labels] for multilabel, and int64 [N, positions]
    for tokens.
    """

    train_x: NDArray[Any]
    train_y: NDArray[Any]
    test_x: NDArray[Any]
    test_y: NDArray[Any]
    owners: NDArray[np.int64] | None = None
    """The node that holds each training row, where the data come already divided."""
    classes: int | None = None
    """The number of classes, where the rows might not show them all."""
    task: Task | None = None
    """Default: classes for a label in each row, and regression for a vector."""
    validation_rows: int = 0
    """How many of the training rows, the last ones, are for validation."""
    input_names: tuple[str, ...] | None = None
    test_owners: NDArray[np.int64] | None = None
    """The node whose own each test row is, or NO_NODE."""
    client_names: tuple[str, ...] | None = None
    """What the data call the owners, in node order."""
    normalization: Normalization = field(default_factory=Normalization)
    """How images reach the model. The scenario states it, so it is no part of the digest."""

    @cached_property
    def shape(self) -> DataShape:
        task = self.task or ("classes" if self.train_y.ndim == 1 else "regression")
        if task in ("classes", "tokens"):
            outputs = self.classes or int(max(self.train_y.max(), self.test_y.max())) + 1
        else:
            outputs = self.train_y.shape[1]
        return DataShape(
            inputs=self.train_x.shape[1:],
            outputs=outputs,
            train_rows=len(self.train_x),
            test_rows=len(self.test_x),
            task=task,
            integer_inputs=self.train_x.dtype == np.int64,
            validation_rows=self.validation_rows,
            input_names=self.input_names,
            positions=self.train_y.shape[1] if task == "tokens" else 0,
        )

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        names = ("train_x", "train_y", "test_x", "test_y", "owners", "classes")
        for name, value in ({name: getattr(self, name) for name in names} | self.extras()).items():
            if value is not None:
                array = np.ascontiguousarray(value)
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(array.data)
        return digest.hexdigest()

    def extras(self) -> dict[str, Any]:
        """The fields that most data leave at their defaults, where these do not."""
        names = ("task", "input_names", "test_owners", "client_names")
        values = {name: getattr(self, name) for name in names} | {
            "validation_rows": self.validation_rows or None
        }
        return {name: value for name, value in values.items() if value is not None}

    def without_validation(self) -> Self:
        if not self.validation_rows:
            return self
        kept = slice(-self.validation_rows)
        return replace(
            self,
            train_x=self.train_x[kept],
            train_y=self.train_y[kept],
            owners=None if self.owners is None else self.owners[kept],
            classes=self.shape.outputs,
            validation_rows=0,
        )


def blank(shape: DataShape) -> Data:
    """Classes or regression rows of zeros that take no memory, for dealing out rows that are not read."""
    arrays = []
    for rows in (shape.train_rows, shape.test_rows):
        targets = (rows, shape.outputs) if shape.regression else (rows,)
        arrays += [np.broadcast_to(np.float32(0), (rows, *shape.inputs)), np.broadcast_to(0, targets)]
    train_x, train_y, test_x, test_y = arrays
    return Data(train_x, train_y, test_x, test_y, classes=shape.outputs)


def as_inputs(rows: torch.Tensor) -> torch.Tensor:
    """Rows as a model takes them: uint8 pixels are scaled to [-1, 1], and all else is left alone."""
    if rows.dtype != torch.uint8:
        return rows
    pixels = rows.float()
    return torch.add(_BLACK, pixels, alpha=_PIXEL_STEP, out=pixels)
