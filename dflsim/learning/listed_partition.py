"""A partition as JSON, which lists each client's rows."""

import json

import numpy as np

from dflsim.components import InputFile
from dflsim.errors import InputError
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets.own import naming
from dflsim.learning.own.clients import in_order
from dflsim.learning.partitions import Partition, Rows


class Listed(Partition, kind="json"):
    """A JSON file lists the training rows of each client, counting from 0."""

    path: InputFile
    """{"client": [rows], ...}, whose clients take the nodes in the order of their names, or [[rows], ...]."""

    def check(self, shape: DataShape, nodes: int) -> None:
        self._owners(shape.train_rows, nodes)

    def owners(self, data: Data, rows: Rows, nodes: int, draws: np.random.Generator) -> Rows:
        return self._owners(len(data.train_y), nodes)[rows]

    def shards(self) -> dict[str, list[int]]:
        """Each client's rows, in node order."""
        with naming(self.path):
            try:
                stored = json.loads(self.path.read_bytes())
            except (OSError, ValueError, RecursionError) as error:
                raise InputError(f"not readable JSON ({error})") from error
            if isinstance(stored, list):
                stored = {str(node): rows for node, rows in enumerate(stored)}
            if not stored or not isinstance(stored, dict):
                raise InputError('expected each client\'s rows, as in {"a": [0, 2], "b": [1]}')
            for name, rows in stored.items():
                if not isinstance(rows, list) or any(type(row) is not int for row in rows):
                    raise InputError(f"client '{name}' must have a list of row numbers, not {rows!r:.40}")
        return {name: stored[name] for name in in_order(stored)}

    def _owners(self, count: int, nodes: int) -> Rows:
        shards = self.shards()
        with naming(self.path):
            if len(shards) > nodes:
                raise InputError(f"it lists {len(shards):,} clients, but there are only {nodes:,} nodes")
            listed = [row for rows in shards.values() for row in rows]
            if outside := [row for row in listed if not 0 <= row < count]:
                raise InputError(f"it lists row {outside[0]}, but the training rows are 0 to {count - 1}")
            times = np.bincount(np.array(listed, np.int64), minlength=count)
            if (wrong := np.flatnonzero(times != 1)).size:
                raise InputError(f"row {wrong[0]} is listed {times[wrong[0]]} times; list each row once")
        owners = np.empty(count, np.int64)
        owners[listed] = np.repeat(np.arange(len(shards)), [len(rows) for rows in shards.values()])
        return owners
