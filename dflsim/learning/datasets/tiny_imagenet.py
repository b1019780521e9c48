"""Tiny ImageNet, which torchvision has no reader for."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from torchvision.datasets import utils
lazy from torchvision.datasets.folder import pil_loader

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
        files = [*train, *test, annotations]
        if not train or not test or not annotations.is_file() or _first_missing(root, files):
            return []
        # dflsim's own download is no one's chosen subset.
        whole = (len(train), len(test)) == (self.published.train_rows, self.published.test_rows)
        return files if whole or root != self._default_root() else []

    def _fetch(self, root: Path) -> list[Path]:
        train, test, _ = _contents(root)
        if root != self._default_root() and (missing := _first_missing(root, [*train, *test])):
            raise InputError(
                f"{_folder(root)} is incomplete: {missing} is missing. Unzip {FOLDER}.zip again, "
                "or delete the folder to have it downloaded"
            )
        return super()._fetch(root)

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
        images = np.empty((len(files), *self.published.inputs), np.uint8)
        for row, path in enumerate(files):
            try:
                images[row] = np.asarray(pil_loader(path)).transpose(2, 0, 1)
            except (OSError, ValueError) as error:
                raise InputError(f"{path}: not a whole image of 64x64; replace it") from error
        return images

    def _download(self, root: Path) -> None:
        utils.download_and_extract_archive(ADDRESS, root, md5=MD5)

    def _archives(self, root: Path) -> tuple[list[str], Path]:
        return [ADDRESS], root


def _contents(root: Path) -> tuple[list[Path], list[Path], Path]:
    """Images are found at any depth and ordered by name, since many sort `val` into class folders."""
    folder = _folder(root)
    train, test = (
        sorted((folder / part).rglob("[!.]*.JPEG"), key=lambda path: path.name) for part in ("train", "val")
    )
    return train, test, folder / "val" / "val_annotations.txt"


def _folder(root: Path) -> Path:
    return root if root.name == FOLDER else root / FOLDER


def _first_missing(root: Path, files: list[Path]) -> str | None:
    """A class or file that the set's own lists name but that is not there, as after half an unzipping."""
    folder, names = _folder(root), {path.name for path in files}
    classes = {name.partition("_")[0] for name in names if name.endswith(".JPEG")} - {"val"}
    boxes = [folder / "train" / name / f"{name}_boxes.txt" for name in sorted(classes)]
    if any(map(Path.is_file, boxes)) and (absent := [path for path in boxes if not path.is_file()]):
        return absent[0].name
    lists = filter(Path.is_file, [folder / "wnids.txt", folder / "val" / "val_annotations.txt", *boxes])
    lines = (line for path in lists for line in path.read_text(encoding="utf-8-sig").splitlines())
    listed = {words[0] for words in map(str.split, lines) if words}
    return min(listed - names - classes, default=None)
