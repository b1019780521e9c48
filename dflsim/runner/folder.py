"""A run's folder: whose it is, and how far the run has come."""

import json
from pathlib import Path
from typing import Any

from dflsim.errors import InputError
from dflsim.results.files import Damaged, discard_partial, read_json, set_aside, write_atomically, write_json
from dflsim.results.own_files import ReportFiles
from dflsim.results.run import FURTHER_TABLES, MODELS, SCENARIO, SUMMARY, TABLES, TRACE, checked_summary
from dflsim.results.warning_log import notify
from dflsim.runner.checkpoint import CHECKPOINT
from dflsim.scenario.earlier import is_identity
from dflsim.scenario.identity import differences
from dflsim.scenario.longer import with_end_of

IDENTITY = "identity.json"
_TABLE_FILES = [f"{name}.csv" for name in (*TABLES, *FURTHER_TABLES, "runs")]
RESULT_FILES = (SCENARIO, SUMMARY, TRACE, MODELS, CHECKPOINT, *_TABLE_FILES)


def stored_identity(folder: Path) -> dict[str, Any]:
    if not is_identity(stored := read_json(folder / IDENTITY)):
        raise Damaged(folder / IDENTITY, "is not the identity of a run")
    return stored


def shorter_run(folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
    """The identity of the run in the folder, if this one is the same but longer, and can go on from it."""
    if not (folder / IDENTITY).exists():
        return None
    stored, identity = stored_identity(folder), json.loads(json.dumps(identity))
    shorter = with_end_of(stored, identity)
    if shorter is None or differences(stored, shorter):
        return None
    if identity["scenario"]["record"]["state"] and (folder / CHECKPOINT).exists():
        return shorter
    change = differences(stored, identity)[0]
    raise InputError(
        f"{folder} holds another run ({change}); choose another folder, since only a run that kept its "
        "checkpoint under record.state can go on for longer"
    )


def lengthen(folder: Path, identity: dict[str, Any], scenario_text: str) -> None:
    """The summary goes first, so that no kill can leave the shorter run's results as the longer one's."""
    (folder / SUMMARY).unlink(missing_ok=True)
    write_json(folder / IDENTITY, identity)
    write_atomically(folder / SCENARIO, scenario_text.encode())


def results_so_far(folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
    """The summary of this run, if the folder has sound results. Refuses a folder that holds others."""
    if not (folder / IDENTITY).exists():
        for name in RESULT_FILES:
            if (folder / name).exists():
                raise InputError(f"{folder} holds a {name} that is not this run's; choose another folder")
        return None
    if changes := differences(stored_identity(folder), json.loads(json.dumps(identity))):
        raise InputError(f"{folder} holds another run ({'; '.join(changes[:5])}); choose another folder")
    if not (folder / SUMMARY).exists():
        return None
    try:
        return checked_summary(folder, every_file=True)
    except Damaged as damage:
        notify(f"{damage}, so the run is made again")
        for path in damage.paths:
            set_aside(path)
        (folder / SUMMARY).unlink(missing_ok=True)
        return None


def claim(folder: Path, identity: dict[str, Any], scenario_text: str) -> None:
    write_json(folder / IDENTITY, identity)
    if not (folder / SUMMARY).exists():  # The results so far stay as their summary vouches for them.
        write_atomically(folder / SCENARIO, scenario_text.encode())
    for name in RESULT_FILES:
        discard_partial(folder / name)
    ReportFiles(folder).withdraw()
