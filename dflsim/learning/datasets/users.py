"""A user's own data: an .npz file, objects in memory, or a function that returns them."""

import zipfile
import zlib
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from dflsim.components import InputFile
from dflsim.config.fingerprints import fingerprint
from dflsim.errors import InputError
from dflsim.learning.arrays import to_data, to_outline
from dflsim.learning.data import Data
from dflsim.learning.datasets.memory import loaded_once, once, shared
from dflsim.learning.datasets.own import Own, naming
from dflsim.learning.keywords import check_keywords
from dflsim.learning.own.frames import Names
from dflsim.learning.own.given import REQUIRED, Given, Reading, names_by_role
from dflsim.learning.own.objects import gather


class Npz(Own, kind="npz"):
    """A file from numpy.savez with train_x, train_y, test_x and test_y. Its name alone also selects it."""

    path: InputFile
    """The .npz file."""
    ignore: Names = Field([])
    """Arrays in the file that are not to be used."""

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        with self._open() as (file, names):
            checksums = tuple((each.filename, each.file_size, each.CRC) for each in file.zip.infolist())
            return shared(
                (checksums, tuple(names), self._reading),
                lambda: to_data(Given({role: file[name] for role, name in names.items()}), self._reading),
            )

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        with self._open() as (file, names):
            arrays = {
                role: _unread(file, name) if role.endswith("_x") else file[name]
                for role, name in names.items()
            }
            return to_outline(Given(arrays), self._reading)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, dict[str, str]]]:
        try:
            with naming(self.path), self.path.open("rb") as stream, NpzFile(stream) as file:
                used = [name for name in file.files if name not in self.ignore]
                names = names_by_role(used, "list it under data.dataset.ignore")
                for name in names.values():
                    if _unread(file, name).dtype.hasobject:
                        raise InputError(f"{name} holds Python objects; save numbers or fixed-width text")
                yield file, names
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, ValueError) as error:
            raise InputError(f"{self.path}: not a readable file from numpy.savez ({error})") from error


def _unread(file: Any, name: str) -> NDArray[Any]:
    """Zeros that take no memory, with the stored array's shape and type."""
    with file.zip.open(f"{name}.npy") as member:
        read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(member)
    return np.broadcast_to(np.zeros((), dtype), shape)


class _Held:
    """Data in memory, which all the scenarios that are derived from one share."""

    def __init__(self, objects: Any) -> None:
        self._given = gather(objects)
        self._read: dict[Reading, Data] = {}

    def read(self, reading: Reading) -> Data:
        if reading not in self._read:
            self._read[reading] = to_data(self._given, reading)
        return self._read[reading]


class Arrays(Own, kind="arrays"):
    """Arrays, torch Datasets or DataFrames, given as `data.dataset` through the Python API."""

    arrays: SkipJsonSchema[Any] = Field(exclude=True, repr=False)
    """A dict with train and test, or with train_x, train_y, test_x and test_y."""
    fingerprint: str = ""
    """A hash of the arrays, filled in by dflsim."""

    @model_validator(mode="before")
    @classmethod
    def _hold(cls, given: dict[str, Any]) -> dict[str, Any]:
        objects = given.get("arrays")
        if objects is None:
            raise ValueError(
                "these data were arrays in Python, which a scenario file cannot hold; "
                "pass them again, or save them with numpy.savez and name that file"
            )
        if isinstance(objects, _Held):
            return given
        # Each cell of a sweep has its own dict of the same objects. Keeping them keeps their ids unique.
        members = dict(objects) if isinstance(objects, Mapping) else {None: objects}
        question = "held", tuple((key, id(each)) for key, each in members.items())
        return {**given, "arrays": once(question, lambda: (members, _Held(objects)))[1]}

    def read_as(self, reading: Reading) -> Self:
        data = self.arrays.read(reading)
        return super().read_as(reading).model_copy(update={"fingerprint": _fingerprint(data)})

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        # They are not copied, since every cell of a sweep would then hold its own copy.
        data = self.outline(seed, nodes, root, labels=True)
        if _fingerprint(data) != self.fingerprint:
            raise InputError("data.dataset: the arrays changed after the scenario was made; make it again")
        return data

    def contents(self, seed: int, nodes: int, root: Path | None) -> str:
        return ""

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        return self.arrays.read(self._reading)

    def _source(self) -> Hashable:
        return self.fingerprint


def _fingerprint(data: Data) -> str:
    always = [getattr(data, name) for name in (*REQUIRED, "owners", "classes")]
    return fingerprint([*always, *data.extras().items()])


class FunctionDataset(Own):
    """A user's function that returns the data. The other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    function: SkipJsonSchema[Any] = Field(exclude=True, repr=False)
    """The function."""

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        if not callable(self.function):
            raise ValueError(f"{self.kind} is not a function that returns arrays")
        check_keywords(self.function, self.model_extra or {})
        return self

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        return loaded_once(self._source(), self._call)

    def _call(self) -> Data:
        returned = self.function(**(self.model_extra or {}))
        with naming(self.kind):
            return to_data(gather(returned), self._reading)

    def _source(self) -> Hashable:
        # Holding the function keeps its id from being used again.
        once(("function", id(self.function)), lambda: self.function)
        return id(self.function), fingerprint(self.model_extra), self._reading
