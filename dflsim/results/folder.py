"""A run's folder: whose it is, and its checkpoint."""

import json
import time
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from dflsim.compute.store import Store
from dflsim.errors import InputError
from dflsim.operations import Tensors
from dflsim.results.files import read_json, replacing, write_atomically, write_json
from dflsim.results.run import FORMAT, MODELS, SCENARIO, SUMMARY, TABLES, TRACE
from dflsim.scenario.identity import differences

IDENTITY = "identity.json"
CHECKPOINT = "checkpoint.safetensors"

CHECKPOINT_SECONDS = 20.0
MOST_CHECKPOINT_SHARE = 0.05


def is_finished(folder: Path, identity: dict[str, Any]) -> bool:
    """Whether this run has already ended in the folder. Refuses a folder that holds anything else's results."""
    if not (folder / IDENTITY).exists():
        for name in (
            SCENARIO,
            SUMMARY,
            TRACE,
            MODELS,
            CHECKPOINT,
            "runs.csv",
            *(f"{table}.csv" for table in TABLES),
        ):
            if (folder / name).exists():
                raise InputError(f"{folder} holds a {name} that is not this run's; choose another folder")
        return False
    if changes := differences(read_json(folder / IDENTITY), json.loads(json.dumps(identity))):
        raise InputError(f"{folder} holds another run ({'; '.join(changes[:5])}); choose another folder")
    return (folder / SUMMARY).exists() and read_json(folder / SUMMARY)["status"] != "interrupted"


def claim(folder: Path, identity: dict[str, Any], scenario_text: str) -> None:
    write_json(folder / IDENTITY, identity)
    write_atomically(folder / SCENARIO, scenario_text.encode())


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as partial:
        try:
            safetensors.torch.save_file(
                {name: each.contiguous() for name, each in tensors.items()}, partial, metadata
            )
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: {error}") from error


class Checkpoints:
    """A checkpoint holds the tensors and the scores so far. All else comes back by replaying the timeline."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CHECKPOINT
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, store: Store, progress: dict[str, Any]) -> None:
        began = time.monotonic()
        save_tensors(self._path, store.contents(), {"format": str(FORMAT), "progress": json.dumps(progress)})
        cost = time.monotonic() - began
        self._next = time.monotonic() + max(CHECKPOINT_SECONDS, cost / MOST_CHECKPOINT_SHARE)

    def progress(self) -> dict[str, Any] | None:
        """What `save` was given, or None if there is no checkpoint."""
        if not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "pt") as file:
                return json.loads(file.metadata()["progress"])
        except safetensors.SafetensorError as error:
            raise InputError(f"{self._path} is damaged ({error}); delete it to start the run again") from None

    def restore(self, store: Store) -> None:
        with safetensors.safe_open(self._path, "pt") as file:
            for name in file.offset_keys():
                store.restore(name, file.get_tensor(name))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
