"""The Python objects in which people hold data, as arrays by role."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError
from torch.utils.data import DataLoader, Dataset

from dflsim.errors import InputError, suggestion
from dflsim.learning.data import Data
from dflsim.learning.own.frames import Columns
from dflsim.learning.own.given import (
    PARTS,
    REQUIRED,
    Given,
    Reading,
    as_array,
    named,
    names_by_role,
    part_of,
    role_of,
)
from dflsim.learning.own.items import Fields, fields_of, read_items


def holds_data(value: Any) -> bool:
    """Whether a scenario's `data.dataset` is the data themselves, and not their settings."""
    if not isinstance(value, Mapping):
        return isinstance(value, Data | tuple | pd.DataFrame | Dataset | DataLoader)
    return "kind" not in value and "path" not in value and any(role_of(key) or part_of(key) for key in value)


def gather(held: Any) -> Given:
    if isinstance(held, Data):
        return _from_data(held)
    if isinstance(held, pd.DataFrame):
        held = {"train": held}
    elif isinstance(held, tuple | list) and len(held) in (2, len(REQUIRED)):
        held = dict(zip(("train", "test") if len(held) == 2 else REQUIRED, held, strict=True))
    if not isinstance(held, Mapping):
        raise InputError(
            f"expected a dict with train and test, or with {', '.join(REQUIRED)}, not {type(held).__name__}"
        )
    held = {key: value for key, value in held.items() if value is not None}
    keys = {part: named(held, words, f"the {part} rows") for part, words in PARTS.items()}
    if keys["train"] is None:
        return _from_arrays(held)
    parts = {part: held.pop(key) for part, key in keys.items() if key is not None}
    return _from_frames(parts, held) if isinstance(parts["train"], pd.DataFrame) else _from_parts(parts, held)


def _from_data(data: Data) -> Given:
    values = {role: getattr(data, role) for role in (*REQUIRED, "test_owners", "classes")}
    values["train_owners"] = data.owners
    arrays = {role: as_array(role, value) for role, value in values.items() if value is not None}
    if count := data.validation_rows:
        arrays |= {f"val_{side}": arrays[f"train_{side}"][-count:] for side in "xy"}
        arrays |= {role: rows[:-count] for role, rows in arrays.items() if role.startswith("train_")}
    vectors = arrays["train_y"].ndim == 2 and arrays["train_y"].dtype.kind == "f"
    implied = Reading(data.task or ("regression" if vectors else None))
    return Given(arrays, implied, data.input_names, data.client_names)


def _from_arrays(held: dict[str, Any]) -> Given:
    values = {role: held[name] for role, name in names_by_role(held).items()}
    arrays, input_names = {}, {}
    for role, value in values.items():
        value = _in_order_of(values.get(f"train_{role[-1]}"), value, role)
        if role.endswith("_x") and isinstance(value, Mapping):
            inputs = {key: as_array(f"{role}['{key}']", each) for key, each in value.items()}
            arrays[role], input_names[role] = _stacked(inputs, role)
        else:
            arrays[role] = as_array(role, value)
            if role.endswith("_x"):
                input_names[role] = None
    return Given(arrays, input_names=_common(input_names))


def _in_order_of(first: Any, frame: Any, role: str) -> Any:
    """Columns are matched by name, since the training and test frames may list them differently."""
    if not (isinstance(first, pd.DataFrame) and isinstance(frame, pd.DataFrame)):
        return frame
    ours, theirs = set(frame.columns), set(first.columns)
    if ours & theirs and ours != theirs:
        raise InputError(
            f"only one of {role} and train_{role[-1]} has the column '{min(ours ^ theirs, key=str)}'"
        )
    return frame[first.columns] if ours == theirs and first.columns.is_unique else frame


def _from_frames(parts: dict[str, Any], keys: dict[str, Any]) -> Given:
    share = parts.pop("test") if isinstance(parts.get("test"), float) and 0 < parts["test"] < 1 else None
    if wrong := [part for part, frame in parts.items() if not isinstance(frame, pd.DataFrame)]:
        raise InputError(f"{wrong[0]} must be a DataFrame as train is; test may also be a share, such as 0.2")
    try:
        columns = Columns.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join([*map(str, problem["loc"]), problem["msg"]])) from None
    return columns.gather(parts, share)


def _from_parts(parts: dict[str, Any], others: dict[str, Any]) -> Given:
    if "test" not in parts:
        raise InputError("there are rows under train, but none under test")
    _refuse_other_numbering(parts)
    arrays: dict[str, NDArray[Any]] = {}
    input_names = {}
    for part, held in parts.items():
        fields = _fields(part, held)
        inputs = {name: rows for (side, name), rows in fields.items() if side == "x"}
        arrays |= {f"{part}_{side}": rows for (side, _), rows in fields.items() if side != "x"}
        arrays[f"{part}_x"], input_names[part] = _stacked(inputs, part)
    for key, value in others.items():
        role = role_of(key)
        if role is None or role in arrays or role.endswith(("_x", "_y")):
            choices = [*PARTS, "clients", "test_clients", "classes"]
            raise InputError(f"'{key}' would not be used; {suggestion(str(key), set(choices) - {key})}")
        arrays[role] = as_array(key, value)
    # A model gets tensors as a DataLoader would hand them over. Bytes are pixels still to be scaled.
    implied = Reading(inputs=None if arrays["train_x"].dtype == np.uint8 else "as_is")
    return Given(arrays, implied, _common(input_names))


def _fields(part: str, held: Any) -> Fields:
    if isinstance(held, DataLoader):
        raise InputError(f"{part} is a DataLoader; give its .dataset, and set train.batch_size")
    if isinstance(held, str | pd.DataFrame):
        raise InputError(f"{part} is no Dataset; for files write {{kind: table, path: ..., test: ...}}")
    members = list(held.values()) if isinstance(held, Mapping) else held
    if isinstance(members, list | tuple) and members and all(map(_is_dataset, members)):
        return _by_client(part, held)
    return fields_of(part, held) if isinstance(held, Mapping | tuple) else read_items(part, held)


def _is_dataset(value: Any) -> bool:
    return isinstance(value, Dataset | DataLoader) or hasattr(value, "column_names")


def _by_client(part: str, held: Any) -> Fields:
    """From a list of data sets, one for each node, or a dict of them by the client's name."""
    side, members = ("clients", held.items()) if isinstance(held, Mapping) else ("owners", enumerate(held))
    shards = []
    for client, dataset in members:
        if not hasattr(dataset, "__len__") or len(dataset):
            fields = _fields(f"{part}[{client!r}]", dataset)
            shards.append(fields | {(side, None): np.full(len(fields["y", None]), client)})
    if len({frozenset((key, rows.shape[1:]) for key, rows in each.items()) for each in shards}) != 1:
        raise InputError(f"the data sets of {part} must have items, all of one shape")
    return {key: np.concatenate([each[key] for each in shards]) for key in shards[0]}


def _refuse_other_numbering(parts: Mapping[str, Any]) -> None:
    """An ImageFolder numbers the folders that it finds, so one that lacks a class shifts the later ones."""
    numbers: dict[str, int] = {}
    unread = list(parts.values())
    while unread:
        held = unread.pop()
        for name, number in getattr(held, "class_to_idx", {}).items():
            if numbers.setdefault(name, number) != number:
                raise InputError(
                    f"class '{name}' is number {number} in one data set and {numbers[name]} in another; "
                    "give each the same folders, or use {kind: image_folder, path: ...}"
                )
        if isinstance(held, Dataset):
            inner = [getattr(held, "dataset", None), *getattr(held, "datasets", [])]
        else:
            inner = (
                list(held.values()) if isinstance(held, Mapping) else held if isinstance(held, list) else []
            )
        unread += [each for each in inner if isinstance(each, Dataset)]


def _stacked(inputs: Mapping[Any, NDArray[Any]], place: str) -> tuple[NDArray[Any], tuple[str, ...] | None]:
    """Several inputs as [rows, keys, positions], with their names. input_ids comes first."""
    if len(inputs) == 1:
        return next(iter(inputs.values())), None
    names = tuple(sorted(inputs, key=lambda name: (name != "input_ids", name)))
    alike = len({rows.shape for rows in inputs.values()}) == 1
    if not alike or any(rows.ndim != 2 or rows.dtype.kind not in "biu" for rows in inputs.values()):
        found = ", ".join(f"{name} ({rows.dtype}, {list(rows.shape[1:])})" for name, rows in inputs.items())
        raise InputError(
            f"{place} has the inputs {found}; several must all be whole numbers of one length, "
            "so remove those that the model does not take"
        )
    return np.stack([inputs[name].astype(np.int64) for name in names], axis=1), names


def _common(input_names: Mapping[str, tuple[str, ...] | None]) -> tuple[str, ...] | None:
    if len(set(input_names.values())) > 1:
        found = "; ".join(
            f"{place} has {', '.join(names or ['one'])}" for place, names in input_names.items()
        )
        raise InputError(f"the inputs differ: {found}")
    return next(iter(input_names.values()))
