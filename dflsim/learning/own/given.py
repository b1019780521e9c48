"""A user's arrays by role, before anything is decided about them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import Inputs, Task

REQUIRED = ("train_x", "train_y", "test_x", "test_y")
MAX_BYTES = 16 * 10**9
"""The most that is read into memory item by item."""

PARTS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
SIDES = {
    "x": ("x", "images", "inputs", "features", "data"),
    "y": ("y", "labels", "label", "targets", "target"),
    "owners": ("owners", "owner"),
    "clients": tuple(word + end for word in ("client", "user", "writer") for end in ("", "s", "id", "ids")),
}
_ROLES = {
    spelling: f"{part}_{side}"
    for part, part_words in (PARTS | {"train": (*PARTS["train"], "")}).items()
    for side, side_words in SIDES.items()
    for first in part_words
    for second in side_words
    for spelling in (first + second, second + first)
} | {"regression": "regression", "classes": "classes", "numclasses": "classes", "nclasses": "classes"}
_DESCRIPTIONS = re.compile("notes?|descr(iption)?|meta(data)?|(class|label|target|feature)names")


@dataclass(frozen=True)
class Reading:
    """What is said of the data, where their arrays could mean several things."""

    task: Task | None = None
    inputs: Inputs | None = None


@dataclass(frozen=True, eq=False)
class Given:
    arrays: Mapping[str, NDArray[Any]]
    """By role, such as train_x, val_y or test_clients."""
    implied: Reading = field(default_factory=Reading)
    """What their form says, unless the scenario says otherwise."""
    input_names: tuple[str, ...] | None = None
    client_names: tuple[str, ...] | None = None
    """The names behind the numbers in train_owners."""

    @property
    def parts(self) -> list[str]:
        return [part for part in PARTS if f"{part}_x" in self.arrays]


def squeezed(name: Any) -> str:
    return re.sub("[^a-z0-9]", "", str(name).lower())


def role_of(name: Any) -> str | None:
    """What an array of this name is: `X_train` and `train_images` are both train_x."""
    return _ROLES.get(squeezed(name))


def part_of(name: Any) -> str | None:
    return next((part for part, words in PARTS.items() if squeezed(name) in words), None)


def named(names: Iterable[Any], words: Collection[str], meaning: str) -> Any:
    """The one of `names` that is a spelling of one of `words`, or None."""
    found = [name for name in names if squeezed(name) in words]
    if len(found) > 1:
        raise InputError(f"both '{found[0]}' and '{found[1]}' could be {meaning}")
    return found[0] if found else None


def names_by_role(names: Iterable[str], remedy: str = "leave it out") -> dict[str, str]:
    names = list(names)
    found: dict[str, str] = {}
    for name in names:
        if (role := role_of(name)) and found.setdefault(role, name) != name:
            raise InputError(f"both '{found[role]}' and '{name}' could be {role}; keep one")
    needed = [*REQUIRED, *(("val_x", "val_y") if any(role.startswith("val_") for role in found) else ())]
    if missing := [role for role in needed if role not in found]:
        raise InputError(f"no array named {', '.join(missing)}; found {', '.join(map(str, names)) or 'none'}")
    for name in names:
        if not role_of(name) and not _DESCRIPTIONS.fullmatch(squeezed(name)):
            raise InputError(
                f"'{name}' would not be used; name it as one of val_x, val_y, clients, test_clients "
                f"and classes, or {remedy}"
            )
    return found


def as_array(name: str, value: Any) -> NDArray[Any]:
    try:
        array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
        # pandas hands over text, and columns of mixed types, as objects.
        plain = np.array(array.tolist()) if array.dtype.hasobject else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array with rows of one shape; pad or resize them") from error
    if array.dtype.hasobject and array.ndim and (gaps := np.nonzero(pd.isna(array))[0]).size:
        raise InputError(f"{name} has no value in row {gaps[0]}")
    return plain


def refuse_gaps(role: str, rows: NDArray[Any]) -> None:
    if rows.dtype.kind == "f":
        finite = np.isfinite(rows).reshape(len(rows), -1).all(1)
        if not finite.all():
            raise InputError(f"{role} has NaN or infinity in row {finite.argmin()}")


def refuse_twins(names: Iterable[str], meaning: str) -> None:
    """Names that differ only in case, spaces or encoding are a slip; single characters (a, A) are not."""
    seen: dict[str, str] = {}
    for name in names:
        words = " ".join(unicodedata.normalize("NFKC", name).split()).removesuffix(".")
        if len(name) == 1:
            words = name
        twin = seen.setdefault(words.casefold() if len(words) > 1 else words, name)
        if twin != name:
            raise InputError(f"'{twin}' and '{name}' would be two {meaning}; spell them alike")


def refuse_too_much(size: int, remedy: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"these rows take {size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}; {remedy}"
        )
