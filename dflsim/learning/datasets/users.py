"""A user's own data: an .npz file, arrays in memory, or a function that returns them."""

import zipfile
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from pydantic import ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from dflsim.components import InputFile
from dflsim.config.fingerprints import fingerprint
from dflsim.errors import InputError
from dflsim.learning.arrays import (
    REQUIRED,
    Header,
    names_by_role,
    node_indices,
    shape_of,
    tidy_targets,
    to_data,
)
from dflsim.learning.data import Data, DataShape, blank
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.memory import loaded_once, once, shared
from dflsim.learning.keywords import check_keywords


class Npz(Dataset, kind="npz"):
    """A file from numpy.savez with train_x, train_y, test_x and test_y. Its name alone also selects it."""

    path: InputFile
    """The .npz file."""

    def shape(self, nodes: int) -> DataShape:
        with self._open() as (file, names):
            # The labels are small, and only they tell the number of classes.
            targets = {role: file[name] for role, name in names.items() if not role.endswith("_x")}
            train_x, test_x = _header(file, names["train_x"]), _header(file, names["test_x"])
            return shape_of(train_x, test_x, *tidy_targets(targets))

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        with self._open() as (file, names):
            checksums = tuple((each.filename, each.file_size, each.CRC) for each in file.zip.infolist())
            return shared(checksums, lambda: to_data({name: file[name] for name in names.values()}))

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        shape = self.shape(nodes)
        with self._open() as (file, names):
            arrays = {role: file[name] for role, name in names.items() if not role.endswith("_x")}
            owners = node_indices(arrays["owners"], shape.train_rows) if "owners" in arrays else None
            return replace(blank(shape), train_y=tidy_targets(arrays)[0], owners=owners)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, dict[str, str]]]:
        try:
            with self.path.open("rb") as stream, NpzFile(stream) as file:
                names = names_by_role(file.files)
                for name in names.values():
                    if _header(file, name)[1].hasobject:
                        raise InputError(f"{name} holds Python objects; save numbers or fixed-width text")
                yield file, names
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, ValueError) as error:
            raise InputError(f"{self.path}: not a readable file from numpy.savez ({error})") from error


def _header(file: Any, name: str) -> Header:
    with file.zip.open(f"{name}.npy") as member:
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(member)
    return shape, dtype


class Arrays(Dataset, kind="arrays"):
    """Arrays in memory, given as `data.dataset` through the Python API."""

    arrays: SkipJsonSchema[Any] = Field(exclude=True, repr=False)
    """A dict with train_x, train_y, test_x and test_y."""
    fingerprint: str = ""
    """A hash of the arrays, filled in by dflsim."""

    @model_validator(mode="before")
    @classmethod
    def _identify(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("arrays") is None:
            raise ValueError(
                "these data were arrays in Python, which a scenario file cannot hold; "
                "pass them again, or save them with numpy.savez and name that file"
            )
        data = to_data(given["arrays"])
        return {**given, "arrays": data, "fingerprint": _fingerprint(data)}

    def shape(self, nodes: int) -> DataShape:
        return self.arrays.shape

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        # They are not copied, since every cell of a sweep would then hold its own copy.
        if _fingerprint(self.arrays) != self.fingerprint:
            raise InputError("data.dataset: the arrays changed after the scenario was made; make it again")
        return self.arrays

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""


def _fingerprint(data: Data) -> str:
    return fingerprint([getattr(data, name) for name in (*REQUIRED, "owners", "classes")])


class FunctionDataset(Dataset):
    """A user's function that returns arrays. The other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    function: SkipJsonSchema[Any] = Field(exclude=True, repr=False)
    """The function."""

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        if not callable(self.function):
            raise ValueError(f"{self.kind} is not a function that returns arrays")
        check_keywords(self.function, self.model_extra or {})
        return self

    def shape(self, nodes: int) -> DataShape:
        return self._shape

    @cached_property
    def _shape(self) -> DataShape:
        return once(("shape", self._source()), lambda: self.load(0, 0, None).shape)

    def contents(self, seed: int, nodes: int, root: Path | None) -> str | None:
        # The function is given none of these, so one answer serves every cell of a sweep.
        return super().contents(0, 0, None)

    def _source(self) -> Hashable:
        # Holding the function keeps its id from being used again.
        once(("held", id(self.function)), lambda: self.function)
        return id(self.function), fingerprint(self.model_extra)

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        return loaded_once(self._source(), self._call)

    def _call(self) -> Data:
        returned = self.function(**(self.model_extra or {}))
        try:
            return to_data(returned)
        except InputError as error:
            raise InputError(f"{self.kind}: {error}") from None
