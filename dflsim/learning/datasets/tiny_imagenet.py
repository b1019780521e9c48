"""Tiny ImageNet, which torchvision has no reader for."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dflsim.errors import InputError
from dflsim.learning.data import Data, DataShape
from dflsim.learning.datasets.published import Published

FOLDER = "tiny-imagenet-200"
ADDRESS = f"https://cs231n.stanford.edu/{FOLDER}.zip"
MD5 = "90528d7ca1a48142e341f4ef8d21d0de"


class TinyImagenet(Published, kind="tiny_imagenet"):
    """Photographs: 100,000 colour images of 64x64 in 200 classes. Its labelled `val` part is the test set."""

    published = DataShape((3, 64, 64), 200, 100_000, 10_000)

    def _files(self, root: Path) -> list[Path]:
        train, test, annotations = _contents(root)
        return [*train, *test, annotations] if train and test and annotations.is_file() else []

    def _decode(self, root: Path) -> Data:
        train, test, annotations = _contents(root)
        # A training image is named after its class, as in n01443537_0.JPEG.
        names, train_y = np.unique([path.name.partition("_")[0] for path in train], return_inverse=True)
        labels = {name: label for label, name in enumerate(names.tolist())}
        lines = map(str.split, annotations.read_text(encoding="utf-8").splitlines())
        known = {words[0]: labels[words[1]] for words in lines if len(words) > 1 and words[1] in labels}
        if unknown := [path.name for path in test if path.name not in known]:
            raise InputError(f"{annotations}: {unknown[0]} is given none of the training classes")
        test_y = np.array([known[path.name] for path in test], np.int64)
        return Data(self._pixels(train), train_y.astype(np.int64), self._pixels(test), test_y)

    def _pixels(self, files: list[Path]) -> NDArray[np.uint8]:
        from torchvision.datasets.folder import pil_loader

        images = np.empty((len(files), *self.published.inputs), np.uint8)
        for row, path in enumerate(files):
            try:
                images[row] = np.asarray(pil_loader(path)).transpose(2, 0, 1)
            except (OSError, ValueError) as error:
                raise InputError(f"{path}: not a whole image of 64x64; replace it") from error
        return images

    def _download(self, root: Path) -> None:
        from torchvision.datasets.utils import download_and_extract_archive

        download_and_extract_archive(ADDRESS, root, md5=MD5)

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        return [ADDRESS], root


def _contents(root: Path) -> tuple[list[Path], list[Path], Path]:
    """Images are found at any depth and ordered by name, since many sort `val` into class folders."""
    folder = root if root.name == FOLDER else root / FOLDER
    train, test = (
        sorted((folder / part).rglob("[!.]*.JPEG"), key=lambda path: path.name) for part in ("train", "val")
    )
    return train, test, folder / "val" / "val_annotations.txt"
