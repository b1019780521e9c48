"""Published data sets are decoded once, and kept on disk as plain arrays."""

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from dflsim.config.fingerprints import fingerprint
from dflsim.errors import InputError
from dflsim.learning.data import Data
from dflsim.learning.own.given import REQUIRED
from dflsim.version import VERSION

_DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
_OWNERS = "owners", "test_owners"


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("DFLSIM_CACHE") or caches / "dflsim").expanduser()


@contextmanager
def exclusively(name: str) -> Iterator[None]:
    """Keeps a sweep's workers from downloading or decoding one data set at the same time."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        held = FileLock(cache_folder() / f"{name}.lock").acquire()
    except OSError as error:
        raise _unwritable(error) from error
    with held:
        yield


def stamps(files: Iterable[Path]) -> str:
    """Changes whenever one of the files is edited or replaced."""
    states = ((path, path.stat()) for path in files)
    return "\n".join(
        f"{path} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}" for path, state in states
    )


def cache_file(name: str, sources: Iterable[Path]) -> Path:
    """Where the arrays decoded from these very files go. Another or an edited file gives another name."""
    return cache_folder() / f"{name}-{fingerprint([VERSION, stamps(sources)])[:16]}.npz"


@dataclass(frozen=True)
class Summary:
    """What is asked of a data set far more often than its images."""

    digest: str
    train_y: NDArray[np.int64]
    test_rows: int


def read_or_decode(file: Path, decode: Callable[[], Data]) -> Data:
    """Call this inside `exclusively`. A cache file that is damaged is made again."""
    with suppress(*_DAMAGE), file.open("rb") as stream, np.load(stream) as arrays:
        if "digest" in arrays:
            return Data(**{role: arrays[role] for role in (*REQUIRED, *(arrays.keys() & _OWNERS))})
    data, partial = decode(), file.with_suffix(".partial")
    try:
        with partial.open("wb") as output:
            roles = [role for role in (*REQUIRED, *_OWNERS) if getattr(data, role) is not None]
            np.savez(output, digest=data.digest, **{role: getattr(data, role) for role in roles})
        partial.replace(file)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise _unwritable(error) from error
    return data


def summarise(file: Path, decode: Callable[[], Data]) -> Summary:
    """Call this inside `exclusively`. It reads no image of a set that has been decoded."""
    with suppress(*_DAMAGE), file.open("rb") as stream, np.load(stream) as arrays:
        return Summary(str(arrays["digest"]), arrays["train_y"], len(arrays["test_y"]))
    data = read_or_decode(file, decode)
    return Summary(data.digest, data.train_y, len(data.test_y))


def _unwritable(error: OSError) -> InputError:
    return InputError(
        f"cannot write to {cache_folder()} ({error.strerror}); set DFLSIM_CACHE to another folder"
    )
