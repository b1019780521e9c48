"""What all forms of a user's own data share."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from numpy.typing import NDArray
from pydantic import BeforeValidator, PrivateAttr, ValidationInfo

from dflsim.components import Written
from dflsim.errors import InputError
from dflsim.learning.arrays import to_data
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.decoded import stamps
from dflsim.learning.datasets.memory import once, shared
from dflsim.learning.own.clients import TEST_SHARE, held_for_testing
from dflsim.learning.own.given import PARTS, Given, Reading, named

MAX_OWNERS = 10**6


class Own(Dataset):
    """Rows that are the same for every seed and number of nodes, read as data.task and data.inputs say."""

    _reading: Reading = PrivateAttr(default_factory=Reading)

    def read_as(self, reading: Reading) -> Self:
        copy = self.model_copy()
        copy._reading = reading
        return copy

    def shape(self, nodes: int) -> DataShape:
        return self._facts()[0]

    def client_names(self) -> tuple[str, ...]:
        """The names of the rows' owners, in node order, if the rows name any."""
        return self._facts()[1]

    def contents(self, seed: int, nodes: int, root: Path | None) -> str | None:
        # One answer serves every cell of a sweep.
        return super().contents(0, 0, None)

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data:
        return self.load(seed, nodes, root)

    def _facts(self) -> tuple[DataShape, tuple[str, ...]]:
        def find() -> tuple[DataShape, tuple[str, ...]]:
            data = self.outline(0, 0, None, labels=True)
            if data.owners is None:
                return data.shape, ()
            if (last := data.owners.max()) >= MAX_OWNERS:
                raise InputError(f"data.dataset: owner {last} is no node's index; call the array `clients`")
            return data.shape, data.client_names or tuple(map(str, range(last + 1)))

        return once(("facts", self._source()), find)

    def _source(self) -> Hashable:
        return super()._source(), self._reading


class OwnFiles(Own):
    """Files that are read again whenever one of them has been touched."""

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        state = once(("stamps", self._source()), lambda: stamps(self._files()))
        return shared((self._source(), state), self._read)

    def _read(self) -> Data:
        given = self._gather()
        with naming("data.dataset"):
            return to_data(given, self._reading)

    def _files(self) -> list[Path]:
        raise NotImplementedError

    def _gather(self) -> Given:
        raise NotImplementedError


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Says where the data that a message refuses came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def existing_path(given: Any, info: ValidationInfo) -> Path:
    """A file or a folder, relative to where it was written."""
    if not isinstance(given, str | Path):
        raise ValueError(f"expected a path, not {given!r}")
    if not (path := relative_to_scenario(given, info)).exists():
        raise ValueError(f"no such file or folder: {path}")
    return path


def relative_to_scenario(given: str | Path, info: ValidationInfo) -> Path:
    folder = given.folder if isinstance(given, Written) else (info.context or {}).get("folder", Path())
    return (folder / Path(given).expanduser()).resolve()


def _share_or_path(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, str | Path):
        return existing_path(given, info)
    if not isinstance(given, float) or not 0 < given < 1:
        raise ValueError(f"expected a path, or a share between 0 and 1, not {given!r}")
    return given


InputPath = Annotated[Path, BeforeValidator(existing_path)]
TestRows = Annotated[float | Path, BeforeValidator(_share_or_path)]


def part_folders(folder: Path) -> dict[str, Path]:
    """The folders of the training, validation and test rows. Without a `test`, `val` is tested on."""
    inside = [each.name for each in folder.iterdir() if each.is_dir()] if folder.is_dir() else []
    names = {part: named(inside, words, f"the {part} rows") for part, words in PARTS.items()}
    if names["train"] is None:
        return {"train": folder}
    if names["test"] is None:
        names["test"] = names.pop("val")
    return {part: folder / name for part, name in names.items() if name is not None}


class OwnFolders(OwnFiles):
    """Rows in a folder for each part, or in one place, from which the test rows are then drawn."""

    path: InputPath
    """Where the rows are: all together, or in the folders train, test and perhaps val."""
    test: TestRows | None = None
    """Where the test rows are, or the share to test on. Default: the folder `test`, or else 0.2."""

    def _parts(self) -> dict[str, Path]:
        with naming(self.path):
            parts = part_folders(self.path)
            if self.test is not None and "test" in parts:
                raise InputError(f"it has the test rows in {parts['test'].name}, so drop data.dataset.test")
        return parts | {"test": self.test} if isinstance(self.test, Path) else parts

    def _with_test_rows(self, arrays: dict[str, NDArray[Any]], groups: str) -> dict[str, NDArray[Any]]:
        """Where there are none, draws them evenly from each group, such as each client."""
        if "test_y" in arrays:
            return arrays
        with naming(self.path):
            tested = held_for_testing(
                arrays[groups], self.test if isinstance(self.test, float) else TEST_SHARE
            )
        train = {role: rows[~tested] for role, rows in arrays.items()}
        return train | {role.replace("train", "test"): rows[tested] for role, rows in arrays.items()}
