"""The data sets that a scenario can name."""

from dflsim.learning.datasets import built_in, published, tiny_imagenet, users
from dflsim.learning.datasets.base import Dataset
from dflsim.learning.datasets.memory import reading_once

__all__ = ["Dataset", "built_in", "published", "reading_once", "tiny_imagenet", "users"]
