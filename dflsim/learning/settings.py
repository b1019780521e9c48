"""The `data` section of a scenario."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from dflsim.components import Settings, plugin_of
from dflsim.core.streams import stream
from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.augmentation import Augmentation
from dflsim.learning.data import Data, DataShape, Inputs, Task
from dflsim.learning.datasets import Dataset, reading_once
from dflsim.learning.datasets.built_in import Quadratic
from dflsim.learning.datasets.own import Own, relative_to_scenario
from dflsim.learning.datasets.published import Published
from dflsim.learning.listed_partition import Listed
from dflsim.learning.own.given import Reading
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

    task: Task | None = None
    """What your own targets are: classes, regression, multilabel or tokens. Needed only if in doubt."""
    inputs: Inputs | None = None
    """Whether your own inputs are images, or reach the model as_is. Needed only if in doubt."""
    dataset: Dataset = Field("digits", validate_default=True)
    """A data set's name; an .npz, .csv, .parquet or LEAF .json file; or my_file.py:function."""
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
        return relative_to_scenario(root, info) if isinstance(root, str | Path) else root

    @field_validator("dataset")
    @classmethod
    def _read_as_stated(cls, dataset: Dataset, info: ValidationInfo) -> Dataset:
        # This is why task and inputs are declared before dataset.
        if isinstance(dataset, Own) and {"task", "inputs"} <= info.data.keys():
            return dataset.read_as(Reading(info.data["task"], info.data["inputs"]))
        return dataset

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
        with reading_once():
            shape, clients = self.dataset.shape(nodes), self._clients_of_the_rows()
        self._refuse_other_readings(shape)
        if self.augment and not shape.images:
            raise InputError(
                f"data.augment: only images can be augmented, not rows of shape {list(shape.inputs)}"
            )
        self.validation_rows(shape)
        rows_may_differ = self.root is not None and isinstance(self.dataset, Published)
        if not rows_may_differ and not isinstance(self.dataset, Quadratic):
            self.partition.check(shape.without_validation(), nodes)
        if len(clients) > nodes:
            raise InputError(
                f"data.dataset: the rows need a node for each of {len(clients):,} clients, not {nodes:,}"
            )
        return shape

    def _refuse_other_readings(self, shape: DataShape) -> None:
        if isinstance(self.dataset, Own):
            return
        for key, actual in (("task", shape.task), ("inputs", "images" if shape.images else "as_is")):
            if getattr(self, key) not in (None, actual):
                raise InputError(f"data.{key}: for {self.dataset.kind} it can only be {actual}")

    def client_names(self) -> tuple[str, ...] | None:
        """The clients that the data or the partition come divided among, in node order."""
        if names := self._clients_of_the_rows():
            return names
        return tuple(self.partition.shards()) if isinstance(self.partition, Listed) else None

    def _clients_of_the_rows(self) -> tuple[str, ...]:
        return self.dataset.client_names() if isinstance(self.dataset, Own) else ()

    def natural_clients(self) -> int | None:
        """The number of nodes that the data suggest, if they come already divided."""
        return len(names) if (names := self.client_names()) else None

    def has_validation(self) -> bool:
        """Whether there are validation rows, given or held out."""
        return bool(
            self.validation or (isinstance(self.dataset, Own) and self.dataset.shape(0).validation_rows)
        )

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
        if shape.validation_rows and self.validation:
            raise InputError("data.validation: the data come with validation rows, so leave this at 0")
        if shape.validation_rows:
            return shape.validation_rows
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
        candidates = rows[-data.validation_rows :] if data.validation_rows else rows
        held_out = self.validation_rows(data.shape)
        validation = stream(seed, "validation").choice(candidates, held_out, replace=False)
        rows = np.delete(rows, validation)
        owners = self._owners(data.without_validation(), rows, seed, nodes)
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
