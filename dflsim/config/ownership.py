"""Tells the user's own code from that of Python, installed packages and dflsim."""

import csv
import functools
import site
import sys
import sysconfig
from pathlib import Path

_LIBRARIES = [
    Path(str(folder)).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
]


@functools.cache
def is_library(path: Path | str | None) -> bool:
    """Whether a file is part of Python, dflsim, or a package that was installed into any folder."""
    if path is None:
        return True
    path = Path(path).resolve()
    return any(map(path.is_relative_to, _LIBRARIES)) or any(
        each.name in _installed_in(each.parent) for each in (path, *path.parents)
    )


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    records = (record.read_text("utf-8").splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {row[0].partition("/")[0] for lines in records for row in csv.reader(lines) if row}


def is_users_own(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module_name == "__main__" or module is None:
        return True
    # A package without __init__.py has a folder but no file.
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return not is_library(file)
