"""FEMNIST, from the files that LEAF's preprocessing writes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dflsim.core.streams import stream
from dflsim.errors import InputError
from dflsim.learning.data import NO_NODE, Data, DataShape
from dflsim.learning.datasets.leaf import read_users
from dflsim.learning.datasets.own import naming
from dflsim.learning.datasets.published import Published
from dflsim.learning.own.clients import held_for_testing, in_order

FOLDERS = "data/femnist/data/all_data", "femnist/data/all_data", "data/all_data", "all_data"
"""Where the files are, from the top of a LEAF checkout and from each folder below it."""
TEST_SHARE = 0.1
WRITERS = 3550
"""This and the rows are the counts in LEAF's paper. They serve only to plan a run without the files."""


class Femnist(Published, kind="femnist"):
    """Handwriting by writer, grey and 28x28 in 62 classes, from LEAF. A tenth of each writer's is tested."""

    published = DataShape((1, 28, 28), 62, 724_737, 80_526)

    by_writer: bool = True
    """Each node is a writer drawn by the seed, and only these are tested on. With false, all the writers'
    rows are pooled, and data.partition deals them out."""

    def shape(self, nodes: int) -> DataShape:
        whole, share = self.published, min(1, nodes / WRITERS) if self.by_writer else 1
        return replace(
            whole, train_rows=round(share * whole.train_rows), test_rows=round(share * whole.test_rows)
        )

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        data = super().load(seed, nodes, root)
        if not self.by_writer:
            return replace(data, owners=None, test_owners=None)
        assert data.owners is not None
        assert data.test_owners is not None
        writers = int(data.owners.max()) + 1
        if nodes > writers:
            raise InputError(
                f"data.dataset: {nodes:,} nodes need a writer each, and FEMNIST's files have {writers:,}"
            )
        node_of = np.full(writers, NO_NODE)
        node_of[stream(seed, "writers").permutation(writers)[:nodes]] = np.arange(nodes)
        train, test = (np.flatnonzero(node_of[each] != NO_NODE) for each in (data.owners, data.test_owners))
        if not len(test):
            raise InputError("data.dataset: the writers that were drawn have too few rows to test on")
        return replace(
            data,
            train_x=data.train_x[train],
            train_y=data.train_y[train],
            owners=node_of[data.owners[train]],
            test_x=data.test_x[test],
            test_y=data.test_y[test],
            test_owners=node_of[data.test_owners[test]],
        )

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data | None:
        return self.load(seed, nodes, root) if self.is_at_hand(root) else None

    def _files(self, root: Path) -> list[Path]:
        places = [root / folder for folder in FOLDERS] + ([root] if root.name == "all_data" else [])
        return next(filter(None, (sorted(place.glob("[!.]*.json")) for place in places)), [])

    def _fetch(self, root: Path) -> list[Path]:
        raise InputError(
            f"femnist is not in {root}, and has no download. Run data/femnist/preprocess.sh in a checkout of "
            "https://github.com/TalwalkarLab/leaf, and set data.root to that checkout"
        )

    def _decode(self, root: Path) -> Data:
        users = read_users(self._files(root), _as_pixels)
        with naming(root):
            if not users:
                raise InputError("FEMNIST's files hold no rows")
            images, labels = zip(*(users[name] for name in in_order(users)), strict=True)
            owners = np.repeat(np.arange(len(users)), [len(each) for each in labels])
            test = held_for_testing(owners, TEST_SHARE)
        x, y = np.concatenate(images), np.concatenate(labels)
        return Data(x[~test], y[~test], x[test], y[test], owners[~test], test_owners=owners[test])

    def _review_rows(self, data: Data, root: Path) -> None:
        """Versions of LEAF's script write different numbers of rows, so no count is the published one."""


def _as_pixels(rows: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """LEAF divided the pixels by 255. As bytes again, the whole set takes a quarter of the memory."""
    if rows.dtype.kind not in "fiu" or rows.shape[1:] != (784,) or not 0 <= rows.min() <= rows.max() <= 1:
        raise InputError("not FEMNIST, whose rows are 784 numbers from 0 to 1")
    if labels.dtype.kind not in "iu" or labels.ndim != 1:
        raise InputError("not FEMNIST, whose labels are whole numbers")
    return np.rint(rows * 255).astype(np.uint8).reshape(-1, 1, 28, 28), labels.astype(np.int64)
