"""The data sets that a scenario can name."""

from dflsim.learning.datasets import (
    built_in,
    femnist,
    image_folder,
    leaf,
    published,
    table,
    tiny_imagenet,
    users,
)
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.memory import reading_once

__all__ = [
    "Dataset",
    "built_in",
    "femnist",
    "image_folder",
    "leaf",
    "published",
    "reading_once",
    "table",
    "tiny_imagenet",
    "users",
]
