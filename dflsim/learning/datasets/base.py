"""What every data set offers."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from dflsim.components import Component
from dflsim.learning.arrays import role_of
from dflsim.learning.data import Data, DataShape


class Dataset(Component, family="dataset"):
    """The rows that nodes train on, and those that they are tested on."""

    default_kind: ClassVar[str] = "digits"

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        """The arrays. `root` is the scenario's `data.root`."""
        raise NotImplementedError

    def shape(self, nodes: int) -> DataShape:
        """The data's shape. Override this to give it without loading them."""
        return self.load(0, nodes, None).shape

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str | Path) and str(value).lower().endswith(".npz"):
            return {"kind": "npz", "path": value}
        named_arrays = isinstance(value, Mapping) and "kind" not in value and any(map(role_of, value))
        if named_arrays or isinstance(value, Data | tuple):
            return {"kind": "arrays", "arrays": value}
        if isinstance(value, dict) and "path" in value:
            return {"kind": "npz", **value}
        return super().from_shorthand(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        from dflsim.learning.datasets.users import FunctionDataset

        return FunctionDataset.model_validate({**settings, "function": target})


KEPT_IN_MEMORY = 2
_loaded: dict[Hashable, Data] = {}


def shared(contents: Hashable, read: Callable[[], Data]) -> Data:
    """Read once for all the runs of a process. `contents` must change whenever the data would."""
    data = _loaded.pop(contents, None)
    while len(_loaded) >= KEPT_IN_MEMORY:
        del _loaded[next(iter(_loaded))]
    _loaded[contents] = data = data or read()
    return data
