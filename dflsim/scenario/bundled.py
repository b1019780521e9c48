"""The scenarios that come with dflsim."""

from pathlib import Path

from dflsim.errors import InputError, suggestion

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
