"""A user's arrays, under the usual names and in the usual layouts, as checked `Data`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import Data, DataShape, count_outputs

REQUIRED = ("train_x", "train_y", "test_x", "test_y")

_PARTS = {"train": ("train", "training", ""), "test": ("test", "testing")}
_SIDES = {
    "x": ("x", "images", "inputs", "features", "data"),
    "y": ("y", "labels", "label", "targets", "target"),
}
_ROLES = {
    spelling: f"{part}_{side}"
    for part, part_words in _PARTS.items()
    for side, side_words in _SIDES.items()
    for first in part_words
    for second in side_words
    for spelling in (first + second, second + first)
} | {"owners": "owners", "owner": "owners", "regression": "regression"}

Header = tuple[tuple[int, ...], np.dtype[Any]]
"""An array's shape and type."""


def role_of(name: Any) -> str | None:
    """What an array of this name is: `X_train` and `train_images` are both train_x."""
    return _ROLES.get(re.sub("[^a-z0-9]", "", str(name).lower()))


def names_by_role(names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    found: dict[str, str] = {}
    for name in names:
        if (role := role_of(name)) and found.setdefault(role, name) != name:
            raise InputError(f"both '{found[role]}' and '{name}' could be {role}; keep one")
    if missing := [role for role in REQUIRED if role not in found]:
        raise InputError(f"no array named {', '.join(missing)}; found {', '.join(map(str, names)) or 'none'}")
    return found


def to_data(given: Any) -> Data:
    """From a `Data`, a mapping of names to arrays, or (train_x, train_y, test_x, test_y)."""
    classes = None
    if isinstance(given, Data):
        classes, targets = given.classes, _array("train_y", given.train_y)
        regression = True if targets.ndim == 2 and targets.dtype.kind == "f" else None
        given = {role: getattr(given, role) for role in (*REQUIRED, "owners")} | {"regression": regression}
    elif isinstance(given, tuple | list) and len(given) == len(REQUIRED):
        given = dict(zip(REQUIRED, given, strict=True))
    if not isinstance(given, Mapping):
        raise InputError(f"expected a dict with {', '.join(REQUIRED)}, not {type(given).__name__}")
    names = names_by_role(name for name in given if not role_of(name) or given[name] is not None)
    arrays = {role: _array(name, given[name]) for role, name in names.items()}
    train_y, test_y = tidy_targets(arrays)
    train_x, test_x = arrays["train_x"], arrays["test_x"]
    shape = shape_of((train_x.shape, train_x.dtype), (test_x.shape, test_x.dtype), train_y, test_y)
    if classes is not None and classes < shape.outputs:
        raise InputError(f"classes is {classes}, but the labels run to {shape.outputs - 1}")
    dtype = _input_type(train_x, test_x, shape)
    train_x, test_x = _inputs("train_x", train_x, dtype), _inputs("test_x", test_x, dtype)
    owners = node_indices(arrays["owners"], len(train_x)) if "owners" in arrays else None
    return Data(train_x, train_y, test_x, test_y, owners, classes)


def shape_of(train_x: Header, test_x: Header, train_y: NDArray[Any], test_y: NDArray[Any]) -> DataShape:
    """The shape that `to_data` gives, from the inputs' headers and the tidied targets."""
    for part, (size, dtype), targets in (("train", train_x, train_y), ("test", test_x, test_y)):
        if dtype.kind not in "buif":
            raise InputError(f"{part}_x must hold real numbers, not {dtype}")
        if not size or 0 in size:
            raise InputError(f"{part}_x is empty: its shape is {list(size)}")
        if size[0] != len(targets):
            raise InputError(f"{part}_x has {size[0]} rows, but {part}_y has {len(targets)}")
    inputs, test_inputs = _row_shape(train_x[0]), _row_shape(test_x[0])
    if inputs != test_inputs:
        raise InputError(
            f"rows of train_x have shape {list(inputs)}, and those of test_x {list(test_inputs)}"
        )
    types = train_x[1], test_x[1]
    if np.dtype(np.uint8) in types and types[0] != types[1]:
        raise InputError(
            f"train_x is {types[0]} and test_x {types[1]}; only uint8 is scaled, so use one type"
        )
    integers = len(inputs) == 1 and all(each.kind in "iu" and each != np.uint8 for each in types)
    outputs = count_outputs(train_y, test_y)
    return DataShape(inputs, outputs, len(train_y), len(test_y), train_y.ndim == 2, integers)


def tidy_targets(arrays: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """train_y and test_y as class labels or, if they are not whole numbers, as regression targets."""
    parts = []
    for role in ("train_y", "test_y"):
        targets = arrays[role]
        if targets.size == 0 or targets.ndim not in (1, 2):
            raise InputError(f"{role} must have a label or a vector per row, not shape {list(targets.shape)}")
        if targets.dtype.kind not in "buifUS":
            raise InputError(f"{role} must hold numbers or class names, not {targets.dtype}")
        _refuse_gaps(role, targets)
        parts.append(targets.reshape(len(targets), -1))
    train, test = parts
    if train.shape[1] != test.shape[1] or (train.dtype.kind in "US") != (test.dtype.kind in "US"):
        raise InputError("train_y and test_y must hold the same kind of target, with the same columns")
    joined = np.concatenate(parts)
    if joined.dtype.kind in "US":
        joined = np.unique(joined, return_inverse=True)[1].reshape(joined.shape)
    one_hot = joined.shape[1] > 1 and np.isin(joined, (0, 1)).all() and (joined.sum(1) == 1).all()
    labelled = one_hot or (joined.shape[1] == 1 and not (joined % 1).any())
    if arrays.get("regression", np.array(not labelled)).any():
        joined = joined.astype(np.float32)
    elif labelled:
        joined = _labels(joined.argmax(1) if one_hot else joined[:, 0])
    else:
        raise InputError("regression is false, but the targets are neither whole numbers nor one-hot")
    return joined[: len(train)], joined[len(train) :]


def node_indices(owners: NDArray[Any], rows: int) -> NDArray[np.int64]:
    """The owning node of each of `rows` training rows."""
    if owners.shape not in ((rows,), (rows, 1)):
        found = f"{len(owners):,} owners" if owners.ndim == 1 else f"owners of shape {list(owners.shape)}"
        raise InputError(f"{found} for {rows:,} training rows; give one node index per row")
    if owners.dtype.kind not in "iuf":
        raise InputError(f"owners must be node indices, not {owners.dtype}")
    owners = owners.ravel()
    valid = (owners >= 0) & (owners < 2**31) & (owners == np.floor(owners))
    if not valid.all():
        row = valid.argmin()
        raise InputError(f"the owner of row {row} is {owners[row]}, which is not a node index (0, 1, ...)")
    return owners.astype(np.int64)


def _labels(labels: NDArray[Any]) -> NDArray[np.int64]:
    used, low, high = len(np.unique(labels)), int(labels.min()), int(labels.max())
    if low < 0 or high >= max(100, 2 * used):
        raise InputError(
            f"the {used} distinct labels run from {low} to {high}; number the classes from 0, "
            "or add regression=True to the arrays"
        )
    if high == 0:
        raise InputError("every label is 0; there must be at least two classes")
    return labels.astype(np.int64)


def _array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
        # pandas hands over text, and columns of mixed types, as objects.
        return np.array(array.tolist()) if array.dtype.hasobject else array
    except ValueError as error:
        raise InputError(f"{name} is not an array with rows of one shape") from error


def _channels_last(size: tuple[int, ...]) -> bool:
    if len(size) != 4:
        return False
    _, first, middle, last = size
    return (last in (1, 3) and first not in (1, 3)) or (last == 4 and first == middle > 4)


def _row_shape(size: tuple[int, ...]) -> tuple[int, ...]:
    if _channels_last(size):
        return size[3], size[1], size[2]
    return (1, *size[1:]) if len(size) in (1, 3) else size[1:]


def _input_type(train_x: NDArray[Any], test_x: NDArray[Any], shape: DataShape) -> type:
    if shape.integer_inputs:
        return np.int64
    # Scaled as pixels, inputs that are only 0 or 1 would all be nearly black.
    whole = train_x.dtype.kind in "iu" and test_x.dtype.kind in "iu"
    pixels = whole and min(train_x.min(), test_x.min()) >= 0 and 1 < max(train_x.max(), test_x.max()) <= 255
    return np.uint8 if pixels else np.float32


def _inputs(role: str, rows: NDArray[Any], dtype: type) -> NDArray[Any]:
    size = len(rows), *_row_shape(rows.shape)
    rows = rows.transpose(0, 3, 1, 2) if _channels_last(rows.shape) else rows.reshape(size)
    with np.errstate(over="ignore"):
        rows = np.require(rows, dtype, ["C", "W"])
    _refuse_gaps(role, rows)
    return rows


def _refuse_gaps(role: str, rows: NDArray[Any]) -> None:
    if rows.dtype.kind == "f":
        finite = np.isfinite(rows).reshape(len(rows), -1).all(1)
        if not finite.all():
            raise InputError(f"{role} has NaN or infinity in row {finite.argmin()}")
