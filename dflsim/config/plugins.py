"""Users' Python code: finding `file.py:Name` or `package.module:Name`, and noticing when it is edited."""

import ast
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

from dflsim.config.fingerprints import file_digest, fingerprint, is_library
from dflsim.errors import suggestion


@dataclass(frozen=True)
class Plugin:
    """A class or function that a scenario names."""

    kind: str
    """The name that finds it again, with an absolute path."""
    digest: str
    """Changes whenever its code does."""
    target: Any = field(compare=False)
    sources: tuple[Path, ...] = ()
    """The files that it was loaded from. There are none if it was given as a Python object."""
    root: Path | None = None
    """The folder that it imports the user's own modules from."""

    @classmethod
    def of(cls, target: Any) -> "Plugin":
        return cls(name_of(target), fingerprint(target), target)


def name_of(target: Any) -> str:
    named = target if hasattr(target, "__qualname__") else type(target)
    return f"{named.__module__}:{named.__qualname__}"


_loaded: dict[tuple[str, Path], tuple[str, ModuleType]] = {}
"""For each name and file: the digest of its sources when it was last run, and the module."""


def load_plugin(kind: str, folder: Path) -> Plugin:
    """Runs the code that `kind` names, unless it has been run and not edited since."""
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
        module = importlib.import_module(place)
        version = getattr(sys.modules[place.partition(".")[0]], "__version__", "")
        return Plugin(
            f"{place}:{name}", f"{version} {file_digest(path)}", _member(module, place, name), (path,)
        )
    sources = _local_modules(path, root)
    digest = hashlib.sha256(" ".join(map(file_digest, sources.values())).encode()).hexdigest()
    if (place, path) not in _loaded or _loaded[place, path][0] != digest:
        with _importing(root, sources):
            module = _run_file(path, digest) if place.endswith(".py") else importlib.import_module(place)
        _loaded[place, path] = digest, module
    return Plugin(
        f"{place}:{name}", digest, _member(_loaded[place, path][1], place, name), (*sources.values(),), root
    )


def _find_module(name: str, folder: Path) -> tuple[Path, Path]:
    """A module's file, and the folder that holds its top-level package."""
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts):
        raise ValueError(f"expected file.py:Name or package.module:Name, not '{name}' before the colon")
    if path := _module_file(parts, folder.resolve()):
        return path, folder.resolve()
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        spec = None
    if spec is None or not spec.has_location:
        raise ValueError(f"no module named '{name}' is installed or lies in {folder.resolve()}")
    path = Path(str(spec.origin)).resolve()
    return path, path.parents[len(parts) - (path.stem != "__init__")]


def _module_file(parts: list[str], root: Path) -> Path | None:
    candidates = root.joinpath(*parts, "__init__.py"), root.joinpath(*parts[:-1], f"{parts[-1]}.py")
    return next(filter(Path.is_file, candidates), None)


def _local_modules(path: Path, root: Path) -> dict[str, Path]:
    """`path` and every module under `root` that it imports, directly or not, by module name."""
    first = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    found, unread = {first: path}, [first]
    while unread:
        module = unread.pop()
        for name in [module, *_imports(module, found[module])]:
            parts = name.split(".")
            for length in range(1, len(parts) + 1):
                prefix, file = ".".join(parts[:length]), _module_file(parts[:length], root)
                if file and prefix not in found and not is_library(file):
                    found[prefix] = file
                    unread.append(prefix)
    return found


def _imports(module: str, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}") from None
    package = module.split(".")[: None if path.stem == "__init__" else -1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*start, node.module, each.name])) for each in node.names)


@contextmanager
def _importing(root: Path, sources: dict[str, Path]) -> Iterator[None]:
    """Makes imports read `sources` afresh, and turns what they raise into one line."""
    for name in sources.keys() - sys.stdlib_module_names:
        if not is_library(getattr(sys.modules.get(name), "__file__", root)):
            sys.modules.pop(name, None)
    importlib.invalidate_caches()
    sys.path.insert(0, str(root))
    # Cached bytecode would hide an edit that is made within a second and keeps the file's size.
    cached, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) in sources.values()] or frames
        raise ValueError(f"{own[-1].filename}, line {own[-1].lineno}: {error!r}") from error
    finally:
        sys.dont_write_bytecode = cached
        sys.path.remove(str(root))
        if str(root) not in sys.path:
            sys.path.append(str(root))  # For imports inside functions.


def _run_file(path: Path, digest: str) -> ModuleType:
    module = ModuleType(f"{path.stem.replace('.', '_')}_{digest[:8]}")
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
