"""A data set in memory, and what is known about it before it is read."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_BLACK = torch.tensor(-1.0)
_PIXEL_STEP = float(np.nextafter(np.float32(2 / 255), 0))
"""Rounded down, so that white does not pass 1."""


@dataclass(frozen=True)
class DataShape:
    """Enough to build a model and to plan a run."""

    inputs: tuple[int, ...]
    """The shape of one row; (channels, height, width) for images."""
    outputs: int
    """The number of classes, or the length of a regression target."""
    train_rows: int
    test_rows: int
    regression: bool = False
    integer_inputs: bool = False
    """Whether rows reach the model as int64, as token ids must."""

    @property
    def images(self) -> bool:
        return len(self.inputs) == 3


@dataclass(frozen=True, eq=False)
class Data:
    """Runs in one process share these arrays, so nothing may write to them.

    Inputs are uint8 images [N, C, H, W], float32, or int64 token ids. Targets are int64 labels [N],
    or float32 [N, outputs] for regression.
    """

    train_x: NDArray[Any]
    train_y: NDArray[Any]
    test_x: NDArray[Any]
    test_y: NDArray[Any]
    owners: NDArray[np.int64] | None = None
    """The node that holds each training row, where the data come already divided."""
    classes: int | None = None
    """The number of classes, where the rows might not show them all."""

    @cached_property
    def shape(self) -> DataShape:
        return DataShape(
            inputs=self.train_x.shape[1:],
            outputs=self.classes or count_outputs(self.train_y, self.test_y),
            train_rows=len(self.train_x),
            test_rows=len(self.test_x),
            regression=self.train_y.ndim == 2,
            integer_inputs=self.train_x.dtype == np.int64,
        )

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, value in ((each.name, getattr(self, each.name)) for each in fields(self)):
            if value is not None:
                array = np.ascontiguousarray(value)
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(array.data)
        return digest.hexdigest()


def blank(shape: DataShape) -> Data:
    """Rows of zeros that take no memory, for dealing out rows that have not been read."""
    arrays = []
    for rows in (shape.train_rows, shape.test_rows):
        targets = (rows, shape.outputs) if shape.regression else (rows,)
        arrays += [np.broadcast_to(np.float32(0), (rows, *shape.inputs)), np.broadcast_to(0, targets)]
    train_x, train_y, test_x, test_y = arrays
    return Data(train_x, train_y, test_x, test_y, classes=shape.outputs)


def count_outputs(train_y: NDArray[Any], test_y: NDArray[Any]) -> int:
    return train_y.shape[1] if train_y.ndim == 2 else int(max(train_y.max(), test_y.max())) + 1


def as_inputs(rows: torch.Tensor) -> torch.Tensor:
    """Rows as a model takes them: uint8 pixels are scaled to [-1, 1], and all else is left alone."""
    if rows.dtype != torch.uint8:
        return rows
    pixels = rows.float()
    return torch.add(_BLACK, pixels, alpha=_PIXEL_STEP, out=pixels)
