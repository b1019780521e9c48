"""Follows import statements through the user's own modules, without running them."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType

from dflsim.config.fingerprints import file_digest, instructions
from dflsim.config.ownership import is_library

Modules = dict[str, Path]
"""Files by module name."""


def module_file(name: str, folder: Path) -> Path | None:
    *packages, last = name.split(".")
    candidates = folder.joinpath(*packages, last, "__init__.py"), folder.joinpath(*packages, f"{last}.py")
    return next(filter(Path.is_file, candidates), None)


def folder_of(name: str, path: Path) -> Path:
    """The folder that must be on sys.path for the module to be found."""
    return path.parents[name.count(".") + (path.stem == "__init__")]


def modules_beside(path: Path, root: Path) -> Modules:
    """`path` and every module under `root` that it imports, directly or not."""
    first = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return _follow({first: path}, [], lambda name: module_file(name, root))


def modules_anywhere(known: Modules, names: Iterable[str] = ()) -> Modules:
    """`known`, `names`, and the user's modules that they import, wherever Python would find those now."""
    return _follow(known, names, functools.cache(_find))


def _find(name: str) -> Path | None:
    top = name.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__file__", None)
    if top in sys.stdlib_module_names or top == "__main__" or (loaded and is_library(loaded)):
        return None
    folders = [Path(folder) for folder in sys.path]
    if loaded:
        folders.append(folder_of(top, Path(loaded)))
    elif top not in sys.modules and top.isidentifier() and (spec := importlib.util.find_spec(top)):
        # An editable install is not on sys.path.
        folders += [folder_of(top, Path(str(spec.origin)))] if spec.has_location else []
    return next((file.resolve() for folder in folders if (file := module_file(name, folder))), None)


def _follow(known: Modules, names: Iterable[str], find: Callable[[str], Path | None]) -> Modules:
    found = dict(known)
    unread = [*names, *known, *(name for module in known for name in _imports(module, known[module]))]
    for name in unread:
        parts = name.split(".")
        for prefix in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if prefix not in found and (file := find(prefix)) and not is_library(file):
                found[prefix] = file
                unread += _imports(prefix, file)
    return found


def _imports(module: str, path: Path) -> list[str]:
    return _parsed(module, path, file_digest(path))


@functools.cache
def _parsed(module: str, path: Path, digest: str) -> list[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError:
        return []  # Python reports it if the module is ever run.
    package = module.split(".")[: None if path.stem == "__init__" else -1]
    names: list[str] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += (each.name for each in node.names)
            case ast.ImportFrom():
                start = package[: len(package) + 1 - node.level] if node.level else []
                names += (".".join(filter(None, [*start, node.module, each.name])) for each in node.names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ):
                names.append(name)
    return names


def imported_inside(function: FunctionType) -> Iterator[str]:
    module = ""
    for each in instructions(function.__code__):
        if each.opname == "IMPORT_NAME":
            yield (module := each.argval)
        elif each.opname == "IMPORT_FROM":
            yield f"{module}.{each.argval}"


def forget_modules(names: Iterable[str], files: Iterable[Path] = ()) -> None:
    """Makes the next import of these modules of the user's, by name or by file, run them again."""
    names, files = set(names) - sys.stdlib_module_names, set(files)
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if (
            name != "__main__"
            and not is_library(file)
            and (name in names or Path(str(file)).resolve() in files)
        ):
            del sys.modules[name]
            _drop_outdated_bytecode(Path(str(file)))
            package, _, member = name.rpartition(".")
            if getattr(sys.modules.get(package), "__dict__", {}).get(member) is module:
                delattr(sys.modules[package], member)
    importlib.invalidate_caches()


def _drop_outdated_bytecode(source: Path) -> None:
    """Python would use it after an edit that is made within a second and keeps the file's size."""
    cached = Path(importlib.util.cache_from_source(str(source)))
    with suppress(OSError):
        if cached.stat().st_mtime_ns <= source.stat().st_mtime_ns:
            cached.unlink()
