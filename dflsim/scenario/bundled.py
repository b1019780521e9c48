"""The scenarios that come with dflsim."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dflsim.errors import InputError, suggestion
from dflsim.scenario.yaml_text import read_yaml

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent
"""Holds scenarios/ and topologies/, in a wheel or in a checkout."""


def bundled_scenarios() -> dict[str, Path]:
    folder = ROOT / "scenarios"
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))
    }


def find_scenario(name: str | Path, folder: Path = Path()) -> Path:
    """The file at a path relative to `folder`, or else the bundled scenario of that name."""
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    bundled = bundled_scenarios()
    if str(name) in bundled:
        return bundled[str(name)]
    nearby = (
        [str(Path(name).with_name(each.name)) for each in path.parent.glob("*.y*ml")] if path.name else []
    )
    problem = "is a folder, not a scenario" if path.is_dir() else "no such file or bundled scenario"
    raise InputError(f"{name}: {problem}; {suggestion(str(name), [*bundled, *nearby])}")


def copy_example(name: str, folder: Path) -> list[Path]:
    """Writes a bundled scenario into `folder`, and beside it the files that it names. Overwrites nothing."""
    bundled = bundled_scenarios()
    if name not in bundled:
        raise InputError(f"no bundled scenario is named '{name}'; {suggestion(name, bundled)}")
    copies = {folder / _flat_name(path): contents for path, contents in _with_named_files(bundled[name])}
    for index, (path, contents) in enumerate(copies.items()):
        if path.exists() and (index == 0 or path.read_bytes() != contents):
            raise InputError(f"{path} is already there; move it, or run this in another folder")
    missing = [path for path in copies if not path.exists()]
    for path in missing:
        path.write_bytes(copies[path])
    return missing


def _flat_name(path: Path) -> str:
    return "-".join(path.relative_to(ROOT).parts[1:])


def _with_named_files(path: Path) -> Iterator[tuple[Path, bytes]]:
    """A file's contents, with its paths changed to those of the copies, and then the files that it names."""
    contents = path.read_bytes()
    texts = dict.fromkeys(_texts(read_yaml(path)) if path.suffix == ".yaml" else ())
    named = {text: file for text in texts if (file := (path.parent / text).resolve()).is_file()}
    for text, file in named.items():
        contents = re.sub(rb"(?<![\w./-])" + re.escape(text.encode()), _flat_name(file).encode(), contents)
    yield path, contents
    for file in named.values():
        yield from _with_named_files(file)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.partition(":")[0]
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
