"""What every data set offers."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, ClassVar

from dflsim.components import Component
from dflsim.config.fingerprints import fingerprint
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets.memory import once
from dflsim.learning.own.objects import holds_data
lazy from dflsim.learning.datasets.users import FunctionDataset

_KINDS_BY_ENDING = {".npz": "npz", ".json": "leaf"} | dict.fromkeys(
    (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq"), "table"
)


class Dataset(Component, family="dataset"):
    """The rows that nodes train on, and those that they are tested on."""

    default_kind: ClassVar[str] = "digits"

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        """The arrays. `root` is the scenario's `data.root`."""
        raise NotImplementedError

    def shape(self, nodes: int) -> DataShape:
        """The data's shape. Override this to give it without loading them."""
        return self.load(0, nodes, None).shape

    def is_at_hand(self, root: Path | None) -> bool:
        """Whether `load` needs no download."""
        return True

    def contents(self, seed: int, nodes: int, root: Path | None) -> str | None:
        """A digest of whatever decides the rows, beyond the keys and the files that they name."""
        question = "contents", self._source(), seed, nodes, root
        return once(question, lambda: self.load(seed, nodes, root).digest)

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data | None:
        """Data with the true row count and owners and, if asked for, labels; None if not on disk."""
        return self.load(seed, nodes, root)

    def _source(self) -> Hashable:
        """Equal for data sets that read the same rows."""
        return type(self), fingerprint(dict(self))

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if holds_data(value):
            return {"kind": "arrays", "arrays": value}
        if isinstance(value, str | Path) and (kind := _kind_of_file(value)):
            return {"kind": kind, "path": value}
        if isinstance(value, dict) and "path" in value and "kind" not in value:
            if not (kind := _kind_of_file(value["path"])):
                raise ValueError(
                    "its name does not tell its form; set kind to npz, table, leaf or image_folder"
                )
            return {"kind": kind, **value}
        return super().from_shorthand(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        return FunctionDataset.model_validate({**settings, "function": target})


def _kind_of_file(path: Any) -> str | None:
    return next(
        (kind for ending, kind in _KINDS_BY_ENDING.items() if str(path).lower().endswith(ending)), None
    )
