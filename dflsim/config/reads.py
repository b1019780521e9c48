"""Notes the files that users' code reads while dflsim is calling it.

Python reports each `open` to an audit hook. What a module has read is remembered for the whole process,
because the module may keep it and not open the file again for a later run.
"""

import functools
import importlib.util
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from dflsim.config.fingerprints import file_digest
from dflsim.config.ownership import is_library

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_CREAT
_LOADING_DATA = ("dflsim.learning.datasets.", "dflsim.learning.settings.DataSettings.load")
"""What a data set returns is hashed, so its files, of which there may be very many, are not."""


@dataclass(frozen=True)
class Read:
    given: str
    """The path as the code gave it, which may be relative to the working folder."""
    digest: str
    """Of the file when it was first read."""
    module: str = ""
    """Its name, if the file is a module that an import statement names."""


Reads = dict[Path, Read]

_by_module: dict[str, Reads] = defaultdict(dict)
_written: dict[str, set[Path]] = defaultdict(set)
_installed_plugins: set[str] = set()
_ignored: list[Path] = []
_thread = threading.local()


def watch(installed_module: str = "") -> None:
    """Starts watching the user's modules, and one that is a plug-in although it is installed."""
    if installed_module:
        _installed_plugins.add(installed_module)
    _install_hook()


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


@contextmanager
def ignoring(paths: list[Path]) -> Iterator[None]:
    """Within this block, these files and folders are not inputs."""
    before = _ignored.copy()
    _ignored.extend(path.resolve() for path in paths)
    try:
        yield
    finally:
        _ignored[:] = before


def read_by(modules: Iterable[str]) -> Reads:
    return {path: read for module in modules for path, read in _by_module[module].copy().items()}


def note_imports(reader: str, modules: dict[str, Path]) -> None:
    """A module that is already loaded is not opened again, so imports are noted by name."""
    reads = _by_module[reader]
    for name, path in modules.items():
        reads[path] = Read(str(path), reads[path].digest if path in reads else file_digest(path), name)


def edited(reads: Reads) -> list[Path]:
    return [path for path, read in reads.items() if not path.is_file() or file_digest(path) != read.digest]


def forget(modules: Iterable[str]) -> None:
    for module in modules:
        _by_module.pop(module, None)
        _written.pop(module, None)


def catch_up(modules: Iterable[str]) -> None:
    """Takes code that cannot be loaded again to read its files afresh in the run that is starting."""
    for module in modules:
        reads = _by_module[module]
        _written.pop(module, None)
        for path in edited(reads):
            before = reads.pop(path)
            if path.is_file():
                reads[path] = Read(before.given, file_digest(path), before.module)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or getattr(_thread, "noting", False):
        return
    _thread.noting = True  # Noting a file opens files too.
    try:
        _note(os.fsdecode(arguments[0]), bool(arguments[2] & _WRITES), sys._getframe().f_back)
    finally:
        _thread.noting = False


def _note(given: str, writes: bool, frame: FrameType | None) -> None:
    readers = _readers(frame, is_code=given.endswith((".py", ".pyc")))
    if not readers:
        return
    with suppress(OSError, ValueError):  # The open that follows reports these.
        if given.endswith(".pyc"):
            given = importlib.util.source_from_cache(given)
        path = Path(given).resolve()
        if str(path).startswith(_SYSTEM) or is_library(path) or any(map(path.is_relative_to, _ignored)):
            return
        for reader in readers:
            if writes:  # What the code writes is its output, even if it reads that too.
                _written[reader].add(path)
                _by_module[reader].pop(path, None)
            elif path not in _by_module[reader] and path not in _written[reader] and path.is_file():
                _by_module[reader][path] = Read(given, file_digest(path))


def _readers(frame: FrameType | None, is_code: bool) -> set[str]:
    """The user's modules that dflsim has called, and that have led to this frame."""
    readers: set[str] = set()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("dflsim."):
            if readers:
                loads_data = f"{module}.{frame.f_code.co_qualname}".startswith(_LOADING_DATA)
                return set() if loads_data and not is_code else readers
        elif module in _installed_plugins or _is_users_frame(frame):
            readers.add(module)
        elif not readers and (module == "linecache" or frame.f_code.co_name == "<module>"):
            break  # A traceback is being written, or a library is setting itself up.
        frame = frame.f_back
    return set()


def _is_users_frame(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file.startswith("<"):
        return frame.f_globals.get("__name__") == "__main__"
    return not is_library(file)
