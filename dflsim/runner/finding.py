"""Finds the folder of a run among others."""

from pathlib import Path
from typing import Any

from dflsim.scenario.identity import digest


class RunFolders:
    """The runs under one folder, each named PREFIX-DIGEST."""

    def __init__(self, parent: Path, digits: int) -> None:
        self._parent, self._digits = parent, digits

    def folder_for(self, prefix: str, identity: dict[str, Any]) -> Path:
        """The folder that holds this run, or else the one that is to take it."""
        return self._parent / f"{prefix}-{digest(identity)[: self._digits]}"
