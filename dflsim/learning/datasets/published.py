"""The field's standard image sets, read from torchvision's folder layout or downloaded into it."""

import gzip
import math
import re
import tarfile
import warnings
import zipfile
import zlib
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, model_validator
lazy from torchvision import datasets

from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.data import Data, DataShape, blank
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.decoded import (
    Summary,
    cache_file,
    cache_folder,
    exclusively,
    read_or_decode,
    summarise,
)
from dflsim.learning.datasets.memory import once, shared
from dflsim.learning.normalization import Normalization

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

_DOWNLOAD_ERRORS = (OSError, RuntimeError, EOFError, HTTPException, tarfile.TarError, zipfile.BadZipFile)


class Published(Dataset):
    """A data set whose shape is known, and whose files are looked for under a root folder."""

    published: ClassVar[DataShape]

    mean: float | list[float] = 0.5
    """A pixel p from 0 to 1 reaches the model as (p - mean) / std. A list has a value for each channel."""
    std: PositiveFloat | list[PositiveFloat] = 0.5
    """With the default mean, the default gives -1 to 1."""

    @model_validator(mode="after")
    def _one_value_for_each_channel(self) -> Self:
        channels = self.published.inputs[0]
        for key, values in (("mean", self.mean), ("std", self.std)):
            if isinstance(values, list) and len(values) != channels:
                raise ValueError(f"{key} needs one number, or a list of {channels}: one for each channel")
        return self

    def shape(self, nodes: int) -> DataShape:
        return self.published

    def load(self, seed: int, nodes: int, root: Path | None) -> Data:
        if root and not root.is_dir():
            raise InputError(f"data.root: no such folder: {root}; create it, if it is to take a download")
        root = root or self._default_root()
        with exclusively(self.kind):
            file = cache_file(self.kind, self._files(root) or self._fetch(root))
            data = shared(file, lambda: self._checked(read_or_decode(file, lambda: self._decode(root)), root))
        normalization = Normalization(*(tuple(np.ravel(each).tolist()) for each in (self.mean, self.std)))
        return data if normalization == data.normalization else replace(data, normalization=normalization)

    def is_at_hand(self, root: Path | None) -> bool:
        return bool(self._files(root or self._default_root()))

    def contents(self, seed: int, nodes: int, root: Path | None) -> str | None:
        # The decoded rows count, so the same set is recognised whether or not its files are zipped.
        summary = self._summary(root)
        return summary.digest if summary else None

    def outline(self, seed: int, nodes: int, root: Path | None, labels: bool) -> Data | None:
        shape = self.shape(nodes)
        # A user's own folder may hold other rows than the published ones.
        if (labels or root) and (summary := self._summary(root)):
            shape = replace(shape, train_rows=len(summary.train_y), test_rows=summary.test_rows)
            return replace(blank(shape), train_y=summary.train_y)
        return None if labels else blank(shape)

    def _summary(self, root: Path | None) -> Summary | None:
        folder = root or self._default_root()

        def read() -> Summary | None:
            if not self._files(folder):
                return None
            with exclusively(self.kind):
                # Another process may have been downloading them until now.
                return summarise(cache_file(self.kind, self._files(folder)), lambda: self._decode(folder))

        return once(("summary", self._source(), folder), read)

    def _default_root(self) -> Path:
        return cache_folder() / "downloads"

    def _files(self, root: Path) -> list[Path]:
        """All the files that `_decode` reads, or none if any is missing."""
        raise NotImplementedError

    def _decode(self, root: Path) -> Data:
        raise NotImplementedError

    def _download(self, root: Path) -> None:
        raise NotImplementedError

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        """The addresses that `_download` fetches, and the folder in which it first looks for them."""
        raise NotImplementedError

    def _fetch(self, root: Path) -> list[Path]:
        try:
            self._download(root)
            if files := self._files(root):
                return files
            cause = "files are missing from it"
        except _DOWNLOAD_ERRORS as error:
            cause = " ".join(str(error).split())
        addresses, folder = self._archives(root)
        raise InputError(
            f"{self.kind} is not in {root}, and its download failed ({cause}). Put {', '.join(addresses)} "
            f"in {folder}, or set data.root to a torchvision folder that has it"
        )

    def _checked(self, data: Data, root: Path) -> Data:
        expected = self.shape(1)
        for images, labels in ((data.train_x, data.train_y), (data.test_x, data.test_y)):
            if not len(labels) or images.shape != (len(labels), *expected.inputs):
                problem = f"images of shape {list(images.shape)} and {len(labels)} labels"
                raise InputError(f"{root}: these are not {self.kind}'s files: they hold {problem}")
            if labels.min() < 0 or labels.max() >= expected.outputs:
                raise InputError(f"{root}: labels lie outside {self.kind}'s {expected.outputs} classes")
        data = replace(data, classes=expected.outputs)
        self._review_rows(data, root)
        return data

    def _review_rows(self, data: Data, root: Path) -> None:
        if data.shape != (expected := self.shape(1)):
            warnings.warn(
                f"{self.kind} in {root} has {len(data.train_y):,} training and {len(data.test_y):,} test "
                f"rows; the published set has {expected.train_rows:,} and {expected.test_rows:,}",
                ScenarioWarning,
                stacklevel=2,
            )


def _torchvision(name: str) -> Any:
    return getattr(datasets, name)


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *size = np.frombuffer(raw, ">u4", 1 + dimensions).tolist()
        values = np.frombuffer(raw, np.uint8, offset=4 + 4 * dimensions)
        if magic != 0x800 + dimensions or len(values) != math.prod(size):
            raise ValueError("its header does not match its contents")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: not a whole IDX file ({error}); delete or replace it") from error
    return values.reshape(size).copy()


class Mnist(Published, kind="mnist"):
    """Handwritten digits: 60,000 grey images of 28x28 in 10 classes."""

    published = DataShape((1, 28, 28), 10, 60_000, 10_000)
    title: ClassVar[str] = "MNIST"

    def _prefixes(self) -> tuple[str, str]:
        return "train", "t10k"

    def _files(self, root: Path) -> list[Path]:
        # MNIST and Fashion-MNIST use the same file names, so only a folder's name tells them apart.
        own = re.sub("[^a-z]", "", root.name.lower()) == self.title.lower()
        names = [
            f"{part}-{side}-ubyte" for part in self._prefixes() for side in ("images-idx3", "labels-idx1")
        ]
        for folder in [root / self.title / "raw", *([root, root / "raw"] if own else [])]:
            plain = [folder / name for name in names]
            for files in (plain, [path.with_suffix(".gz") for path in plain]):
                if all(path.is_file() for path in files):
                    return files
        return []

    def _decode(self, root: Path) -> Data:
        train_x, train_y, test_x, test_y = map(_read_idx, self._files(root), (3, 1, 3, 1), strict=True)
        return Data(train_x[:, None], train_y.astype(np.int64), test_x[:, None], test_y.astype(np.int64))

    def _download(self, root: Path) -> None:
        _torchvision(self.title)(root, download=True)

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        source = _torchvision(self.title)
        return [source.mirrors[0] + name for name, _ in source.resources], root / self.title / "raw"


class FashionMnist(Mnist, kind="fashion_mnist"):
    """Clothes: 60,000 grey images of 28x28 in 10 classes. Debian's package is used if installed."""

    title = "FashionMNIST"

    def _default_root(self) -> Path:
        return DEBIAN_FASHION_MNIST if self._files(DEBIAN_FASHION_MNIST) else super()._default_root()


_EMNIST_SIZES = {
    "balanced": (47, 112_800, 18_800),
    "byclass": (62, 697_932, 116_323),
    "bymerge": (47, 697_932, 116_323),
    "letters": (26, 124_800, 20_800),
    "digits": (10, 240_000, 40_000),
    "mnist": (10, 60_000, 10_000),
}


class Emnist(Mnist, kind="emnist"):
    """Handwritten letters and digits, grey and 28x28; the balanced split has 112,800 in 47 classes."""

    title = "EMNIST"

    split: Literal["balanced", "byclass", "bymerge", "letters", "digits", "mnist"] = "balanced"
    """Which of EMNIST's sets."""

    def shape(self, nodes: int) -> DataShape:
        return DataShape((1, 28, 28), *_EMNIST_SIZES[self.split])

    def _prefixes(self) -> tuple[str, str]:
        return f"emnist-{self.split}-train", f"emnist-{self.split}-test"

    def _decode(self, root: Path) -> Data:
        # The files store each image transposed, and number the letters from 1.
        stored, first = super()._decode(root), int(self.split == "letters")
        train_x, test_x = (each.swapaxes(2, 3).copy() for each in (stored.train_x, stored.test_x))
        return Data(train_x, stored.train_y - first, test_x, stored.test_y - first)

    def _download(self, root: Path) -> None:
        _torchvision(self.title)(root, self.split, download=True)

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        return [_torchvision(self.title).url], root / self.title / "raw"


class Cifar10(Published, kind="cifar10"):
    """Photographs: 50,000 colour images of 32x32 in 10 classes."""

    published = DataShape((3, 32, 32), 10, 50_000, 10_000)
    title: ClassVar[str] = "CIFAR10"

    def _files(self, root: Path) -> list[Path]:
        source = _torchvision(self.title)
        files = [root / source.base_folder / name for name, _ in source.train_list + source.test_list]
        return files if all(path.is_file() for path in files) else []

    def _decode(self, root: Path) -> Data:
        # The published batches are pickles. torchvision opens only those with the published checksums.
        try:
            parts = [_torchvision(self.title)(root, train=train) for train in (True, False)]
        except RuntimeError as error:
            folder = self._files(root)[0].parent
            raise InputError(
                f"{folder}: these are not the published files; delete or replace them"
            ) from error
        train_x, test_x = (np.ascontiguousarray(part.data.transpose(0, 3, 1, 2)) for part in parts)
        train_y, test_y = (np.array(part.targets, np.int64) for part in parts)
        return Data(train_x, train_y, test_x, test_y)

    def _download(self, root: Path) -> None:
        _torchvision(self.title)(root, download=True)

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        return [_torchvision(self.title).url], root


class Cifar100(Cifar10, kind="cifar100"):
    """Photographs: 50,000 colour images of 32x32 in 100 classes."""

    published = DataShape((3, 32, 32), 100, 50_000, 10_000)
    title = "CIFAR100"
