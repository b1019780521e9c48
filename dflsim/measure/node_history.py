"""Each node's scores over time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dflsim.core.streams import stream
from dflsim.results.run import FURTHER_TABLES

NOT_OVER_TIME = ("classes", "test_rows")


class NodeHistory:
    def __init__(self, names: Sequence[str], most: int, seed: int) -> None:
        self._followed = np.sort(stream(seed, "followed nodes").permutation(len(names))[:most]).tolist()
        self._names = [names[node] for node in self._followed]
        self.evaluations: list[dict[str, Any]] = []
        """Ready for JSON."""

    def observe(self, time: float, by_node: Mapping[str, Sequence[Any]]) -> None:
        scores = {name: values for name, values in by_node.items() if name not in NOT_OVER_TIME}
        columns = {name: [values[node] for node in self._followed] for name, values in scores.items()}
        self.evaluations.append({"time": [time] * len(self._names), "node": self._names, **columns})

    def table(self) -> pd.DataFrame:
        if not (self.evaluations and self._names):
            return pd.DataFrame(columns=FURTHER_TABLES["node_history"])
        return pd.DataFrame(
            {
                name: [value for each in self.evaluations for value in each[name]]
                for name in self.evaluations[0]
            }
        )
