"""A run's folder: whose it is."""

import json
from pathlib import Path
from typing import Any

from dflsim.errors import InputError
from dflsim.results.files import discard_partial, read_json, write_atomically, write_json
from dflsim.results.run import MODELS, SCENARIO, SUMMARY, TABLES, TRACE, read_summary
from dflsim.runner.checkpoint import CHECKPOINT
from dflsim.scenario.identity import differences

IDENTITY = "identity.json"
RESULT_FILES = (SCENARIO, SUMMARY, TRACE, MODELS, CHECKPOINT, *(f"{name}.csv" for name in (*TABLES, "runs")))


def is_finished(folder: Path, identity: dict[str, Any]) -> bool:
    """Whether this run has already ended in the folder. Refuses a folder that holds other results."""
    if not (folder / IDENTITY).exists():
        for name in RESULT_FILES:
            if (folder / name).exists():
                raise InputError(f"{folder} holds a {name} that is not this run's; choose another folder")
        return False
    stored, identity = read_json(folder / IDENTITY), json.loads(json.dumps(identity))
    if not isinstance(stored, dict) or not stored.keys() >= identity.keys():
        raise InputError(f"{folder / IDENTITY} is not the identity of a run; choose another folder")
    if changes := differences(stored, identity):
        raise InputError(f"{folder} holds another run ({'; '.join(changes[:5])}); choose another folder")
    return (folder / SUMMARY).exists() and read_summary(folder)["status"] != "interrupted"


def claim(folder: Path, identity: dict[str, Any], scenario_text: str) -> None:
    write_json(folder / IDENTITY, identity)
    write_atomically(folder / SCENARIO, scenario_text.encode())
    for name in RESULT_FILES:
        discard_partial(folder / name)
