"""A torch or Hugging Face data set, read item by item into arrays."""

from collections.abc import Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch.utils.data import IterableDataset

from dflsim.errors import InputError
from dflsim.learning.own.given import SIDES, as_array, named, refuse_too_much

SECOND_READS = 256
"""Items that are read again. A transform that changes one item in 20 then escapes once in 10**11."""

Fields = dict[tuple[str, Any], NDArray[Any]]
"""By side (x, y, owners or clients) and, for an input that has one, name."""


def read_items(part: str, dataset: Any) -> Fields:
    """One array for each field of the items."""
    indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset)
    if not indexed and not hasattr(dataset, "__iter__"):
        raise InputError(f"{part} must be a Dataset, a DataFrame or (inputs, targets), not {dataset!r:.40}")
    if not isinstance(dataset, Sized) and not hasattr(dataset, "__iter__"):
        raise InputError(f"{part} has no __len__")
    indexed = indexed and isinstance(dataset, Sized)
    items: list[Fields] = []
    for row, item in enumerate((dataset[row] for row in range(len(dataset))) if indexed else dataset):
        # An iterator may fill one buffer again and again.
        items.append({key: array.copy() for key, array in fields_of(f"{part}[{row}]", item).items()})
        if _shapes(items[-1]) != _shapes(items[0]):
            raise InputError(
                f"{part}[0] has {_shapes(items[0])}, but {part}[{row}] has {_shapes(items[-1])}; "
                "pad or resize the items to one shape"
            )
        # Each array also takes some 200 bytes of its own, which ends an endless stream of tiny items.
        size = sum(array.nbytes + 200 for array in items[0].values())
        refuse_too_much(size * (len(dataset) if indexed else len(items)), "use fewer or smaller items")
    if not items:
        raise InputError(f"{part} has no items")
    _refuse_randomness(part, items, _again(dataset, indexed))
    return {key: np.stack([item[key] for item in items]) for key in items[0]}


def fields_of(place: str, item: Any) -> Fields:
    """The arrays of (input, target) or of a dict, whether it holds one row or all of them."""
    if isinstance(item, Mapping):
        keys = {side: named(item, SIDES[side], f"the {side}") for side in ("y", "owners", "clients")}
        if keys["y"] is None or len(item) == sum(key is not None for key in keys.values()):
            raise InputError(f"{place} needs inputs and a key `label`; it has {', '.join(map(str, item))}")
        values = {(side, None): item[key] for side, key in keys.items() if key is not None}
        inputs = {key: value for key, value in item.items() if key not in keys.values()}
    elif isinstance(item, tuple | list) and len(item) == 2:
        values = {("y", None): item[1]}
        inputs = dict(item[0]) if isinstance(item[0], Mapping) else {None: item[0]}
    else:
        found = f"{len(item)} values" if isinstance(item, tuple | list) else f"a {type(item).__name__}"
        raise InputError(f"{place} must be (input, target), or a dict with `label`, not {found}")
    values |= {("x", key): _pixels(value) for key, value in inputs.items()}
    return {key: as_array(place, value) for key, value in values.items()}


def _pixels(value: Any) -> Any:
    # The numbers of a palette image are no colours.
    return value.convert("RGB") if isinstance(value, Image) and value.mode in ("P", "CMYK") else value


def _shapes(item: Fields) -> str:
    return ", ".join(sorted(f"{name or side} {list(array.shape)}" for (side, name), array in item.items()))


def _again(dataset: Any, indexed: bool) -> Iterator[tuple[int, Any]]:
    if not indexed:
        return enumerate(islice(dataset, SECOND_READS))
    rows = np.linspace(0, len(dataset) - 1, SECOND_READS).round().astype(int).tolist()
    return ((row, dataset[row]) for row in rows)


def _refuse_randomness(part: str, items: list[Fields], again: Iterator[tuple[int, Any]]) -> None:
    for row, item in again:
        second = fields_of(f"{part}[{row}]", item)
        if any(array.tobytes() != second[key].tobytes() for key, array in items[row].items()):
            raise InputError(
                f"{part}[{row}] differs each time it is read, and items are read only once; remove its "
                "random transforms, and crop or flip with data.augment, or put them in the model's forward"
            )
