"""A user's arrays, in the usual layouts, as checked `Data`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import NO_NODE, PADDING, Data, Task
from dflsim.learning.own.clients import as_names, in_order, nodes_of
from dflsim.learning.own.given import Given, Reading
from dflsim.learning.own.inputs import InputForm
from dflsim.learning.own.targets import MAX_CLASSES, tidy_targets


def to_data(given: Given, reading: Reading) -> Data:
    data, form = _outline(given, reading)
    inputs = form.convert({part: given.arrays[f"{part}_x"] for part in given.parts})
    data = replace(data, train_x=_with_validation(inputs), test_x=inputs["test"])
    if data.task == "tokens":
        _refuse_unshifted(data)
    return data


def to_outline(given: Given, reading: Reading) -> Data:
    """What `to_data` gives, with zeros for inputs. It looks only at the inputs' shapes and types."""
    return _outline(given, reading)[0]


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


def _outline(given: Given, reading: Reading) -> tuple[Data, InputForm]:
    arrays = given.arrays
    task, targets = tidy_targets({part: arrays[f"{part}_y"] for part in given.parts}, _task(given, reading))
    inputs = {part: arrays[f"{part}_x"] for part in given.parts}
    stated = reading.inputs or given.implied.inputs
    if given.input_names and stated == "images":
        raise InputError(f"data.inputs is images, but the inputs are {', '.join(given.input_names)}")
    form = InputForm.of(inputs, stated or ("as_is" if task == "tokens" or given.input_names else None))
    for part, rows in inputs.items():
        if len(rows) != len(targets[part]):
            raise InputError(f"{part}_x has {len(rows)} rows, but {part}_y has {len(targets[part])}")
    train_y, test_y = _with_validation(targets), targets["test"]
    zero = np.zeros((), np.int64 if form.integers else np.float32)
    train_x, test_x = (np.broadcast_to(zero, (len(each), *form.row)) for each in (train_y, test_y))
    data = Data(
        train_x,
        train_y,
        test_x,
        test_y,
        task=task if task in ("multilabel", "tokens") else None,
        validation_rows=len(targets.get("val", ())),
        input_names=given.input_names,
    )
    return _with_owners(_with_classes(data, arrays.get("classes")), given), form


def _with_validation(parts: dict[str, NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([parts["train"], parts["val"]]) if "val" in parts else parts["train"]


def _task(given: Given, reading: Reading) -> Task | None:
    if reading.task is None and "regression" in given.arrays:
        return "regression" if given.arrays["regression"].any() else "classes"
    return reading.task or given.implied.task


def _with_classes(data: Data, classes: NDArray[Any] | None) -> Data:
    # A list of the classes only describes them.
    if classes is None or classes.size > 1 or data.shape.task not in ("classes", "tokens"):
        return data
    if classes.dtype.kind not in "iu" or not classes.size or classes.item() > MAX_CLASSES:
        raise InputError(f"classes must be a whole number up to {MAX_CLASSES:,}, not {classes}")
    if classes.item() < data.shape.outputs:
        raise InputError(f"classes is {classes.item()}, but the labels run to {data.shape.outputs - 1}")
    return replace(data, classes=classes.item())


def _with_owners(data: Data, given: Given) -> Data:
    """Numbers under `owners` are node indices. Anything else names clients, which take the nodes in order."""
    train, test = (_owner_role(given, part) for part in ("train", "test"))
    if train is None:
        if test is not None:
            raise InputError(f"there are {test}, but the training rows name no clients")
        return data
    owners, rows, names = given.arrays[train], len(given.arrays["train_y"]), given.client_names
    if train == "train_owners" and owners.dtype.kind in "iuf":
        owners = node_indices(owners, rows)
        known = {str(node): node for node in np.unique(owners).tolist()}
    else:
        clients = as_names(train, owners, rows)
        names = in_order(clients.tolist())
        owners, known = nodes_of(clients, names), {name: node for node, name in enumerate(names)}
    test_owners = None
    if test is not None:
        places = nodes_of(as_names(test, given.arrays[test], len(data.test_y)), tuple(known))
        if places.max() >= 0:
            test_owners = np.where(places < 0, NO_NODE, np.array([*known.values()])[places])
    owners = np.concatenate([owners, np.full(data.validation_rows, NO_NODE)])
    return replace(data, owners=owners, test_owners=test_owners, client_names=names)


def _owner_role(given: Given, part: str) -> str | None:
    roles = [role for role in (f"{part}_owners", f"{part}_clients") if role in given.arrays]
    if len(roles) > 1:
        raise InputError(f"the {part} rows have both owners and clients; keep one")
    return roles[0] if roles else None


def _refuse_unshifted(data: Data) -> None:
    """Hugging Face's language models shift their labels themselves, so their data come unshifted."""
    scored = data.train_y != PADDING
    for ids in data.train_x.swapaxes(0, 1) if data.input_names else [data.train_x]:
        if ids.shape == scored.shape and np.array_equal(ids[scored], data.train_y[scored]):
            raise InputError(
                "each target is the input at its own position, so a model would only copy it; "
                f"shift the targets left by one, and end each row with {PADDING}"
            )
