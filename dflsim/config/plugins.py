"""Users' Python code: finding `file.py:Name` or `package.module:Name`, and noticing when it is edited."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from dflsim.config import reads
from dflsim.config.fingerprints import file_digest, fingerprint
from dflsim.config.imports import (
    Modules,
    folder_of,
    forget_modules,
    module_file,
    modules_anywhere,
    modules_beside,
)
from dflsim.config.ownership import is_library
from dflsim.errors import suggestion


@dataclass(frozen=True)
class Code:
    """The modules behind a plug-in that was loaded from a file."""

    name: str
    """The name that its file runs under."""
    modules: Modules
    """Those of the user's modules that it was found to import."""
    read_in_loading: reads.Reads

    def note_late_imports(self) -> None:
        """A function may extend sys.path, and import a module that other code has already loaded."""
        present = {name: path for name, path in self.modules.items() if path.is_file()}
        reads.note_imports(self.name, modules_anywhere(present))

    def files_read(self) -> reads.Reads:
        imported = [read.module for read in reads.read_by([self.name]).values() if read.module]
        return reads.read_by([*imported, self.name]) | self.read_in_loading


@dataclass(frozen=True)
class Plugin:
    """A class or function that a scenario names."""

    kind: str
    """The name that finds it again, with an absolute path."""
    digest: str
    """Changes with the object's code, or with its file and the modules that it imports from `root`."""
    target: Any = field(compare=False)
    sources: tuple[Path, ...] = field(default=(), compare=False)
    """Its file, then those that it is known to import or read. A Python object has none."""
    root: Path | None = None
    """The folder that it imports the user's own modules from."""
    code: Code | None = field(default=None, compare=False)

    @classmethod
    def of(cls, target: Any) -> Plugin:
        reads.watch()
        return cls(name_of(target), fingerprint(target), target)


def name_of(target: Any) -> str:
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{named.__module__}:{named.__qualname__}"


_loaded: dict[tuple[str, Path], tuple[str, ModuleType, Code]] = {}
"""For each name and file: its digest when it was last run, and what came of that."""


def load_plugin(kind: str, folder: Path) -> Plugin:
    """Runs the code that `kind` names, unless it has been run and nothing that it read was edited since."""
    place, _, name = kind.rpartition(":")
    if place == "__main__" or "<" in name:
        raise ValueError(
            f"{kind} was defined in a script, a notebook or a function; give the object itself to "
            "dflsim.run, or move it to a file and name it as file.py:Name"
        )
    if place.endswith(".py"):
        path = (folder / Path(place).expanduser()).resolve()
        if not path.is_file():
            raise ValueError(f"no such file: {path}")
        place, root = str(path), path.parent
    else:
        path, root = _find_module(place, folder)
    if is_library(path) and not place.endswith(".py"):
        return _installed(place, name, path)
    reads.watch()
    beside = modules_beside(path, root)
    digest = hashlib.sha256(" ".join(map(file_digest, beside.values())).encode()).hexdigest()
    if before := _loaded.get((place, path)):
        read = before[2].files_read()
        if before[0] != digest or reads.edited(read):
            forget_modules(before[2].modules, read)
            reads.forget([before[2].name, *before[2].modules])
            del _loaded[place, path]
    if (place, path) not in _loaded:
        _loaded[place, path] = digest, *_run(place, path, root, beside)
    _, module, code = _loaded[place, path]
    sources = dict.fromkeys([*beside.values(), *code.files_read()])
    return Plugin(f"{place}:{name}", digest, _member(module, place, name), (*sources,), root, code)


def _installed(place: str, name: str, path: Path) -> Plugin:
    module = importlib.import_module(place)
    if not place.startswith("dflsim."):
        reads.watch(place)
    version = getattr(sys.modules[place.partition(".")[0]], "__version__", "")
    digest, target = f"{version} {file_digest(path)}", _member(module, place, name)
    return Plugin(f"{place}:{name}", digest, target, (path,), code=Code(place, {}, {}))


def _run(place: str, path: Path, root: Path, modules: Modules) -> tuple[ModuleType, Code]:
    """Runs the plug-in with every module of the user's that it imports read afresh.

    Those in other folders are known only once it has run, since it may extend sys.path. If one of them had
    been loaded before, it may be out of date, so the plug-in is run again.
    """
    name = place
    if place.endswith(".py"):
        name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    with _importing(root, modules):
        modules = modules_anywhere(modules)
        while True:
            forget_modules(modules)
            reads.forget([name, *modules])
            kept = set(sys.modules)
            module = _run_file(path, name) if place.endswith(".py") else importlib.import_module(place)
            known, modules = modules, modules_anywhere(modules)
            if kept.isdisjoint(modules.keys() - known.keys()):
                reads.note_imports(name, modules)
                return module, Code(name, modules, reads.read_by([*modules, name]))


def _find_module(name: str, folder: Path) -> tuple[Path, Path]:
    """A module's file, and the folder that holds its top-level package."""
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts):
        raise ValueError(f"expected file.py:Name or package.module:Name, not '{name}' before the colon")
    if path := module_file(name, folder.resolve()):
        return path, folder.resolve()
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        spec = None
    if spec is None or not spec.has_location:
        raise ValueError(f"no module named '{name}' is installed or lies in {folder.resolve()}")
    path = Path(str(spec.origin)).resolve()
    return path, folder_of(name, path)


@contextmanager
def _importing(root: Path, sources: Modules) -> Iterator[None]:
    """Lets imports find the modules under `root`, and turns what they raise into one line."""
    sys.path.insert(0, str(root))
    # Cached bytecode would hide an edit that is made within a second and keeps the file's size.
    cached, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except SyntaxError as error:
        raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) in sources.values()] or frames
        raise ValueError(f"{own[-1].filename}, line {own[-1].lineno}: {error!r}") from error
    finally:
        sys.dont_write_bytecode = cached
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))  # For imports inside functions.


def _run_file(path: Path, name: str) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _member(module: ModuleType, place: str, name: str) -> Any:
    member: Any = module
    for part in name.split("."):
        if not hasattr(member, part):
            names = [key for key, value in vars(member).items() if callable(value) and key[0] != "_"]
            raise ValueError(f"{place} has no '{name}'; {suggestion(part, names)}")
        member = getattr(member, part)
    return member
