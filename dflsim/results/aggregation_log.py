"""Writes trace.parquet, which explains each aggregation's weights."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dflsim.core.messages import SECOND, Message

SCHEMA = pa.schema(
    [
        ("time", pa.float64()),
        ("receiver", pa.string()),
        ("sender", pa.string()),
        ("sender_step", pa.int64()),
        ("sequence", pa.int64()),
        ("completeness", pa.float64()),
        ("age", pa.float64()),
        ("q_hat", pa.float64()),
        ("weight", pa.float64()),
    ]
)


class AggregationLog:
    def __init__(self, path: Path, names: list[str], now: Callable[[], int]) -> None:
        self._writer, self._names, self._now = pq.ParquetWriter(path, SCHEMA), names, now
        self._rows: list[tuple[Any, ...]] = []

    def observe(self, receiver: int, messages: Sequence[Message], weights: Any) -> None:
        if weights is None:
            weights = [None] * len(messages)
        elif isinstance(weights, np.ndarray):
            weights = weights.mean(1).tolist()
        time, names = self._now() / SECOND, self._names
        self._rows += [
            (
                time,
                names[receiver],
                names[m.sender],
                m.step,
                m.sequence,
                m.completeness,
                m.age,
                m.rate,
                weight,
            )
            for m, weight in zip(messages, weights, strict=True)
        ]

    def flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.table(list(map(list, zip(*self._rows, strict=True))), schema=SCHEMA))
            self._rows.clear()

    def close(self) -> None:
        self.flush()
        self._writer.close()
