"""Images in a folder for each class."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import PositiveInt

from dflsim.errors import InputError
from dflsim.learning.datasets.own import OwnFolders
from dflsim.learning.own.given import Given, refuse_too_much

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}


class ImageFolder(OwnFolders, kind="image_folder"):
    """A folder of images for each class, as torchvision's ImageFolder takes them."""

    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side, or height and width, to scale images to, cutting off equally what overhangs."""
    grey: bool = False
    """Whether to read one channel, and not three."""

    def _files(self) -> list[Path]:
        return [path for folder in self._parts().values() for path in _images(folder)]

    def _gather(self) -> Given:
        arrays: dict[str, NDArray[Any]] = {}
        first = self._files()[0]
        shape = self._pixels(first).shape
        refuse_too_much(len(self._files()) * math.prod(shape), "set data.dataset.size")
        for part, folder in self._parts().items():
            files = _images(folder)
            arrays[f"{part}_y"] = np.array([path.relative_to(folder).parts[0] for path in files])
            arrays[f"{part}_x"] = images = np.empty((len(files), *shape), np.uint8)
            for row, path in enumerate(files):
                pixels = self._pixels(path)
                if pixels.shape != shape:
                    raise InputError(f"{path} differs in size from {first}; set data.dataset.size")
                images[row] = pixels
        return Given(self._with_test_rows(arrays, "train_y"))

    def _pixels(self, path: Path) -> NDArray[np.uint8]:
        try:
            with Image.open(path) as stored:
                # Converting these would make all but the darkest pixels white.
                deep = stored.mode.startswith(("I", "F"))
                image = stored.convert("L" if self.grey else "RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path}: not a whole image; replace or remove it") from error
        if deep:
            raise InputError(f"{path} has more than 8 bits a pixel; give such images as arrays")
        if self.size is not None:
            height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
            image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _images(folder: Path) -> list[Path]:
    """Hidden files, and what else a system leaves behind, are passed over."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    files = []
    for name, inner, names in os.walk(folder, followlinks=True):
        inner[:] = [each for each in inner if not each.startswith((".", "__MACOSX"))]
        files += [
            Path(name, each) for each in names if each[0] != "." and Path(each).suffix.lower() in _SUFFIXES
        ]
    if not files or any(path.parent == folder for path in files):
        raise InputError(f"{folder} must hold a folder of images for each class, and no image outside them")
    return sorted(files)
