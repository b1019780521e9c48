"""The `data` section of a scenario."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from dflsim.components import Settings, Written, plugin_of
from dflsim.core.streams import stream
from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.augmentation import Augmentation
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets import Dataset
from dflsim.learning.datasets.built_in import Quadratic
from dflsim.learning.datasets.published import Published
from dflsim.learning.partitions import Iid, Partition, Rows, group_order, within_nodes


@dataclass(frozen=True, eq=False)
class Split:
    """Indices into the training rows."""

    shards: list[Rows]
    """Each node's rows, ascending; there may be none."""
    validation: Rows
    """The rows that no node gets, in random order."""


class DataSettings(Settings):
    """The data set, and how it is divided among the nodes."""

    dataset: Dataset = Field("digits", validate_default=True)
    """A data set's name, an .npz file, or my_file.py:function."""
    root: Path | None = None
    """A torchvision folder that holds the data set, or to download it into. Default: dflsim's cache."""
    partition: Partition = Field("iid", validate_default=True)
    """Which node holds each training row."""
    validation: float = Field(0.0, ge=0, lt=1)
    """Share of the training rows that is held out before partitioning, and scored as val_accuracy."""
    augment: list[Augmentation] = Field([])
    """Random changes to each training image: crop (after padding by 4) and flip (left to right)."""

    @field_validator("root", mode="before")
    @classmethod
    def _relative_to_scenario(cls, root: Any, info: ValidationInfo) -> Any:
        folder = root.folder if isinstance(root, Written) else (info.context or {}).get("folder", Path())
        return (folder / Path(root).expanduser()).resolve() if isinstance(root, str | Path) else root

    @field_validator("augment", mode="before")
    @classmethod
    def _one_or_none(cls, kinds: Any) -> Any:
        return [] if kinds in (None, "none") else [kinds] if isinstance(kinds, str) else kinds

    @model_validator(mode="after")
    def _rows_to_spare(self) -> Self:
        if self.validation and isinstance(self.dataset, Quadratic):
            raise ValueError("quadratic has one row for each node, so validation has none to hold out")
        return self

    def shape(self, nodes: int) -> DataShape:
        """The data's shape, with nothing downloaded. Refuses settings that do not fit it."""
        shape = self.dataset.shape(nodes)
        if self.augment and not shape.images:
            raise InputError(
                f"data.augment: only images can be augmented, not rows of shape {list(shape.inputs)}"
            )
        self.validation_rows(shape)
        rows_may_differ = self.root is not None and isinstance(self.dataset, Published)
        if not rows_may_differ and not isinstance(self.dataset, Quadratic):
            self.partition.check(shape, nodes)
        return shape

    def load(self, seed: int, nodes: int) -> Data:
        return self.dataset.load(seed, nodes, self.root)

    def contents(self, seed: int, nodes: int) -> str | None:
        """A digest of the data that a run would use, for its identity. It downloads nothing.

        It is "" where the keys and the files that they name decide the data, and None where a published
        set is not on disk. Plan a sweep, and make each run, inside `datasets.reading_once()`: a data
        function is then called once for all questions, and a run trains on the very rows that it names.
        """
        return self.dataset.contents(seed, nodes, self.root)

    def samples(self, seed: int, nodes: int) -> list[int] | None:
        """Each node's number of training rows, or None if that would take a download."""
        if plugin_of(self.partition) is None:
            data = self.dataset.outline(seed, nodes, self.root, self.partition.needs_labels)
        else:
            # A user's partition may look at anything.
            data = self.load(seed, nodes) if self.dataset.is_at_hand(self.root) else None
        return None if data is None else [len(shard) for shard in self.split(data, seed, nodes).shards]

    def validation_rows(self, shape: DataShape) -> int:
        held_out = round(self.validation * shape.train_rows)
        if self.validation and not 0 < held_out < shape.train_rows:
            raise InputError(
                f"data.validation: {self.validation} of {shape.train_rows:,} rows leaves none "
                f"to {'train' if held_out else 'validate'} on"
            )
        return held_out

    def split(self, data: Data, seed: int, nodes: int) -> Split:
        """Hold out the validation rows, and deal the others to the nodes."""
        rows = np.arange(len(data.train_y))
        validation = stream(seed, "validation").choice(rows, self.validation_rows(data.shape), replace=False)
        rows = np.delete(rows, validation)
        owners = self._owners(data, rows, seed, nodes)
        grouped, ends = rows[group_order(owners)], np.cumsum(np.bincount(owners, minlength=nodes))
        return Split([grouped[start:end] for start, end in pairwise([0, *ends.tolist()])], validation)

    def _owners(self, data: Data, rows: Rows, seed: int, nodes: int) -> Rows:
        if data.owners is None:
            self.partition.check(data.shape, nodes)
            return within_nodes(self.partition.owners(data, rows, nodes, stream(seed, "partition")), nodes)
        if not isinstance(self.partition, Iid):
            message = (
                f"data.partition: {self.partition.kind} is not used, since the data name each row's owner"
            )
            warnings.warn(message, ScenarioWarning, stacklevel=3)
        return within_nodes(data.owners, nodes)[rows]
