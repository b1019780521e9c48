"""Whether a user's inputs are images, and the inputs as a model takes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import Inputs
from dflsim.learning.own.given import refuse_gaps

MOST_CHANNELS = 4


@dataclass(frozen=True)
class InputForm:
    """How rows are to be read. It follows from their shapes and types, so a file's headers tell it."""

    row: tuple[int, ...]
    integers: bool
    """Whether they stay whole numbers."""
    stated: Inputs | None
    channels_last: bool = False

    @classmethod
    def of(cls, parts: Mapping[str, NDArray[Any]], stated: Inputs | None) -> Self:
        for part, rows in parts.items():
            if rows.dtype.kind not in "buif":
                raise InputError(f"{part}_x must hold real numbers, not {rows.dtype}")
            if not rows.shape or 0 in rows.shape:
                raise InputError(f"{part}_x is empty: its shape is {list(rows.shape)}")
        forms = {part: cls._of_one(rows, stated) for part, rows in parts.items()}
        train = forms["train"]
        for part, form in forms.items():
            if form.row != train.row:
                raise InputError(
                    f"rows of train_x have shape {list(train.row)}, and those of {part}_x {list(form.row)}"
                )
            types = parts["train"].dtype, parts[part].dtype
            if stated != "as_is" and np.dtype(np.uint8) in types and types[0] != types[1]:
                raise InputError(
                    f"train_x is {types[0]} and {part}_x {types[1]}; only uint8 is scaled, so use one type"
                )
        return cls(train.row, all(form.integers for form in forms.values()), stated)

    @classmethod
    def _of_one(cls, rows: NDArray[Any], stated: Inputs | None) -> Self:
        row, whole = rows.shape[1:] or (1,), rows.dtype.kind in "iu"
        if stated == "as_is":
            return cls(row, whole, stated)
        wide_integers = whole and rows.dtype != np.uint8
        if len(row) == 2:
            if wide_integers and stated is None and min(row) <= MOST_CHANNELS:
                raise _images_or_ids(row)
            return cls((1, *row), False, stated)
        if len(row) == 3:
            last = _channels_last(row, stated)
            return cls((row[2], *row[:2]) if last else row, False, stated, last)
        if stated is None:
            return cls(row, wide_integers and len(row) == 1, stated)
        side = math.isqrt(row[0])
        if row != (side * side,):
            raise InputError(
                f"data.inputs is images, but rows of shape {list(row)} are neither images nor flat squares"
            )
        return cls((1, side, side), False, stated)

    def convert(self, parts: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        dtype, converted = self._type(list(parts.values())), {}
        for part, rows in parts.items():
            last = self._of_one(rows, self.stated).channels_last
            rows = rows.transpose(0, 3, 1, 2) if last else rows.reshape(len(rows), *self.row)
            with np.errstate(over="ignore"):
                converted[part] = np.require(rows, dtype, ["C", "W"])
            refuse_gaps(f"{part}_x", converted[part])
        return converted

    def _type(self, parts: list[NDArray[Any]]) -> type:
        if self.integers:
            return np.int64
        if any(rows.dtype.kind not in "iu" for rows in parts):
            return np.float32
        low, high = min(rows.min() for rows in parts), max(rows.max() for rows in parts)
        if low >= 0 and high <= 255:
            # Scaled as pixels, inputs that are only 0 or 1 would all be nearly black.
            return np.uint8 if high > 1 else np.float32
        row = parts[0].shape[1:]
        if self.stated is None and len(row) == 2 and row[0] != row[1]:
            raise _images_or_ids(row)
        return np.float32


def _images_or_ids(row: tuple[int, ...]) -> InputError:
    return InputError(
        f"rows of {row[0]}x{row[1]} whole numbers could be images or token ids; "
        "set data.inputs to images or to as_is"
    )


def _channels_last(row: tuple[int, ...], stated: Inputs | None) -> bool:
    first, middle, last = row
    if (last in (1, 3) and first not in (1, 3)) or (last == MOST_CHANNELS and first == middle > last):
        return True
    if not first == middle > max(last, MOST_CHANNELS):
        return False
    if stated is None:
        raise InputError(
            f"rows of shape {list(row)} could have {last} channels or {first}; set data.inputs to images "
            "if the channels are last, or to as_is"
        )
    return True
