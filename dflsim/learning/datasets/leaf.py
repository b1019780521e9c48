"""The JSON files of the LEAF benchmark, which list each user's rows."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from dflsim.errors import InputError
from dflsim.learning.datasets.own import OwnFolders, naming
from dflsim.learning.own.clients import in_order
from dflsim.learning.own.given import Given, Reading, as_array

SENT140_FIELDS = 5
"""A tweet's id, date, query, user and text."""

UserRows = tuple[NDArray[Any], NDArray[Any]]
Users = dict[str, UserRows]


class Leaf(OwnFolders, kind="leaf"):
    """LEAF's JSON, in which each user is a client. The name of a .json file alone also selects it."""

    clients: PositiveInt | None = None
    """How many users to keep, the first by name. Default: all."""
    classes: PositiveInt | None = None
    """The number of classes, where the rows might not show them all; FEMNIST has 62."""

    def _files(self) -> list[Path]:
        return [path for place in self._parts().values() for path in _json_files(place)]

    def _gather(self) -> Given:
        parts = {part: read_users(_json_files(place)) for part, place in self._parts().items()}
        names = in_order(parts["train"])
        with naming(self.path):
            if self.clients and self.clients > len(names):
                raise InputError(
                    f"clients is {self.clients:,}, but only {len(names):,} users have training rows"
                )
            dropped = set(names[self.clients or len(names) :])
            arrays: dict[str, NDArray[Any]] = {}
            for part, users in parts.items():
                arrays |= _joined(
                    part, {name: users[name] for name in in_order(users) if name not in dropped}
                )
            text = arrays["train_x"].dtype.kind == "U"
            next_character = text and all(_characters(arrays[f"{part}_y"]) for part in parts)
            if next_character and "test" not in parts:
                raise InputError(
                    "these rows are overlapping windows of a text, so test rows drawn from them would have "
                    "been trained on; name LEAF's test file as data.dataset.test"
                )
        arrays = self._with_test_rows(arrays, "train_clients")
        if text:
            arrays |= _token_ids(arrays, next_character, self._reading.task == "tokens")
        if self.classes:
            arrays["classes"] = np.array(self.classes)
        return Given(arrays, Reading(task="classes" if next_character else None))


def _json_files(place: Path) -> list[Path]:
    files = sorted(place.glob("[!.]*.json")) if place.is_dir() else [place]
    if not files:
        raise InputError(f"{place} holds no .json file")
    return files


def read_users(files: Iterable[Path], convert: Callable[..., UserRows] = lambda x, y: (x, y)) -> Users:
    """Each user's x and y, converted as each file is read."""
    users: Users = {}
    for path in files:
        with naming(path):
            for name, rows in _read(path).items():
                if name in users:
                    raise InputError(f"user '{name}' is also in another file of {path.parent}")
                users[name] = convert(*rows)
    return users


def _read(path: Path) -> Users:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"not readable JSON ({error})") from error
    try:
        rows = {name: (list(each["x"]), list(each["y"])) for name, each in stored["user_data"].items()}
        listed = [str(name) for name in stored.get("users", rows)]
        counts = dict(zip(listed, stored["num_samples"], strict=True)) if "num_samples" in stored else {}
    except KeyError, TypeError, AttributeError, ValueError:
        raise InputError(
            "not LEAF's form: users, num_samples, and user_data with each user's x and y"
        ) from None
    if odd := set(listed) ^ set(rows):
        raise InputError(f"user '{min(odd)}' is in only one of users and user_data")
    for name, (x, y) in rows.items():
        if not len(x) == len(y) == counts.get(name, len(x)):
            raise InputError(
                f"user '{name}' has {len(x)} x, {len(y)} y and num_samples {counts.get(name, 'unset')!r}"
            )
    return {name: (_inputs(name, x), as_array(f"y of '{name}'", y)) for name, (x, y) in rows.items() if x}


def _inputs(user: str, rows: list[Any]) -> NDArray[Any]:
    inputs = as_array(f"x of '{user}'", rows)
    if inputs.dtype.kind != "U":
        return inputs.astype(np.float32) if inputs.dtype.kind == "f" else inputs
    if inputs.shape[1:] == (SENT140_FIELDS,):
        return np.array(inputs[:, -1].tolist())
    if inputs.ndim > 1 or np.strings.endswith(inputs, ".jpg").all():
        raise InputError("x holds lists of words or names of images; read these with a data function")
    return inputs


def _joined(part: str, users: Users) -> dict[str, NDArray[Any]]:
    forms = {(x.shape[1:], y.shape[1:], x.dtype.kind == "U", y.dtype.kind == "U") for x, y in users.values()}
    if len(forms) != 1:
        raise InputError(f"there must be {part} rows, and all of one shape")
    return {
        f"{part}_x": np.concatenate([x for x, _ in users.values()]),
        f"{part}_y": np.concatenate([y for _, y in users.values()]),
        f"{part}_clients": np.repeat(list(users), [len(y) for _, y in users.values()]),
    }


def _characters(targets: NDArray[Any]) -> bool:
    """Whether these are a text's next characters, and not classes that are named 0 and 1."""
    return targets.dtype == np.dtype("U1") and not np.strings.isdigit(targets).all()


def _token_ids(
    arrays: Mapping[str, NDArray[Any]], next_character: bool, every_position: bool
) -> dict[str, NDArray[Any]]:
    """Characters are numbered in Unicode's order. Shorter texts are filled up with NUL, which is then 0."""
    texts = {
        role: rows for role, rows in arrays.items() if role.endswith(("_x", "_y") if next_character else "_x")
    }
    length = max(rows.itemsize for rows in texts.values()) // 4
    codes = {
        role: rows.astype(f"U{length if role.endswith('_x') else 1}").view(np.uint32).reshape(len(rows), -1)
        for role, rows in texts.items()
    }
    used = np.zeros(sys.maxunicode + 1, bool)
    for each in codes.values():
        used[each] = True
    numbers = np.cumsum(used) - 1
    ids = {role: numbers[each] for role, each in codes.items()}
    if not next_character:
        return ids
    if used[0]:
        raise InputError("data.dataset: the windows of text differ in length")
    if every_position:
        for role in [role for role in ids if role.endswith("_y")]:
            ids[role] = np.concatenate([ids[role.replace("_y", "_x")][:, 1:], ids[role]], axis=1)
    return ids | {"classes": np.array(used.sum())}
