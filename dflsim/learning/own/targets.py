"""What task a user's targets pose, and the targets as that task takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import PADDING, Task
from dflsim.learning.own.given import refuse_gaps, refuse_twins

MAX_CLASSES = 2**21

Parts = dict[str, NDArray[Any]]


def tidy_targets(parts: Mapping[str, NDArray[Any]], stated: Task | None) -> tuple[Task, Parts]:
    """The task, and the targets of each part. The training part comes first."""
    for part, targets in parts.items():
        if targets.size == 0 or targets.ndim not in (1, 2):
            raise InputError(
                f"{part}_y must have a label or a vector per row, not shape {list(targets.shape)}"
            )
        if targets.dtype.kind not in "buifUS":
            raise InputError(f"{part}_y must hold numbers or class names, not {targets.dtype}")
        refuse_gaps(f"{part}_y", targets)
    columns = [targets.reshape(len(targets), -1) for targets in parts.values()]
    if len({(each.shape[1], each.dtype.kind in "US") for each in columns}) > 1:
        roles = " and ".join(f"{part}_y" for part in parts)
        raise InputError(f"{roles} must hold the same kind of target, with the same columns")
    joined, ends = np.concatenate(columns), np.cumsum([len(each) for each in columns])[:-1]
    if joined.dtype.kind in "US":
        task: Task = "classes"
        joined = _numbered(joined, ends[0], stated)
    else:
        task = stated or _evident_task(joined)
        joined = _labels(joined, ends[0], stated) if task == "classes" else _vectors(joined, task)
    return task, dict(zip(parts, np.split(joined, ends), strict=True))


def _whole(targets: NDArray[Any]) -> bool:
    return targets.dtype.kind != "f" or not (targets % 1).any()


def _binary(targets: NDArray[Any]) -> bool:
    return bool(((targets == 0) | (targets == 1)).all())


def _one_hot(targets: NDArray[Any]) -> bool:
    return _binary(targets) and bool((targets.sum(1) == 1).all())


def _evident_task(targets: NDArray[Any]) -> Task:
    width = targets.shape[1]
    if width == 1:
        return "classes" if _whole(targets) else "regression"
    if _one_hot(targets):
        return "classes"
    if _whole(targets):
        values, other = ("0 or 1", "multilabel") if _binary(targets) else ("whole numbers", "tokens")
        raise InputError(
            f"each row has {width} targets, all {values}; set data.task to {other} or to regression"
        )
    if targets.min() >= 0 and np.allclose(targets.sum(1), 1, atol=1e-3):
        raise InputError(
            "each row's targets sum to 1, like soft labels; give its class, or set data.task to regression"
        )
    return "regression"


def _numbered(names: NDArray[Any], train_rows: int, stated: Task | None) -> NDArray[np.int64]:
    if names.shape[1] > 1 or stated not in (None, "classes"):
        raise InputError("targets that are text must be one class name for each row, with data.task classes")
    if names.dtype.kind == "S":
        names = np.strings.decode(names, errors="backslashreplace")
    classes, labels = np.unique(names[:, 0], return_inverse=True)
    if classes[0] == "":
        raise InputError("a row's label is empty")
    refuse_twins(classes.tolist(), "classes")
    if stated is None and (unseen := np.setdiff1d(labels, labels[:train_rows])).size:
        raise InputError(
            f"no training row has the label '{classes[unseen[0]]}'; correct it or, if it is a class "
            "of its own, set data.task to classes"
        )
    if len(classes) == 1:
        raise InputError(f"every label is '{classes[0]}'; there must be at least two classes")
    return labels.astype(np.int64)


def _labels(targets: NDArray[Any], train_rows: int, stated: Task | None) -> NDArray[np.int64]:
    if not (_whole(targets) if targets.shape[1] == 1 else _one_hot(targets)):
        raise InputError("data.task is classes, but the targets are neither one whole number nor one-hot")
    labels = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(1)
    used, low, high = len(np.unique(labels)), int(labels.min()), int(labels.max())
    if low < 0 or high >= (MAX_CLASSES if stated else max(100, 2 * used)):
        tasks = "regression" if low < 0 or high >= MAX_CLASSES else "regression or to classes"
        raise InputError(
            f"the {used} distinct labels run from {low} to {high}; number the classes from 0, "
            f"or set data.task to {tasks}"
        )
    if high == 0:
        raise InputError("every label is 0; there must be at least two classes")
    labels = labels.astype(np.int64)
    trained, tested = np.unique(labels[:train_rows]), np.unique(labels[train_rows:])
    if stated is None and any(np.array_equal(trained + shift, tested) for shift in (-1, 1)):
        raise InputError(
            f"the training labels count from {trained[0]} and the others from {tested[0]}; "
            "number them alike or, if that is meant, set data.task to classes"
        )
    return labels


def _vectors(targets: NDArray[Any], task: Task) -> NDArray[Any]:
    if task == "tokens":
        ids = targets[targets.astype(np.float64) != PADDING]
        if not ids.size or not _whole(ids) or ids.min() < 0 or ids.max() >= MAX_CLASSES:
            raise InputError(
                f"data.task is tokens, so targets must be ids from 0 to {MAX_CLASSES - 1:,}, "
                f"with {PADDING} for padding"
            )
        return targets.astype(np.int64)
    if task == "multilabel" and not _binary(targets):
        raise InputError("data.task is multilabel, so each row needs a 0 or 1 for every label")
    if np.abs(targets.astype(np.float64)).max() > np.finfo(np.float32).max:
        raise InputError("a target is too large for float32")
    return targets.astype(np.float32)
