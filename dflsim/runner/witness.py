"""Adds to a stored identity what is known only once the run is under way."""

from collections.abc import Sequence
from contextvars import Context
from pathlib import Path
from typing import Any

from dflsim.results.files import read_json, write_json
from dflsim.runner.folder import IDENTITY
from dflsim.scenario.contents import contents
from dflsim.scenario.opened import opened_files
from dflsim.scenario.schema import Scenario


class Witness:
    """Make it after the data are loaded and before the folder is claimed.

    Call `record` before any result is written there.
    """

    def __init__(
        self,
        folder: Path,
        scenario: Scenario,
        callbacks: Sequence[Any],
        identity: dict[str, Any],
    ) -> None:
        self._path, self._scenario, self._callbacks = folder / IDENTITY, scenario, callbacks
        # A resumed run does not repeat all that it did before, so it may not open those files again.
        before = read_json(self._path).get("opened", {}) if self._path.exists() else {}
        self.identity = identity | {"opened": before | identity["opened"]}
        if identity["data"] is None:
            # They may have been downloaded since. A new context does not remember that they were missing.
            self.identity["data"] = Context().run(contents, scenario, train=False)["data"]

    def record(self) -> None:
        known = self.identity["opened"]
        opened = opened_files(self._scenario, self._callbacks, starting=False) | known
        if opened != known:
            self.identity["opened"] = opened
            write_json(self._path, self.identity)
