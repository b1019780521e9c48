"""A run's checkpoint: its tensors, each named by what it is, and how far it had come.

The rest comes from replaying the timeline, so no method needs code to save itself.
"""

import json
import time
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray

from dflsim.compute.store import Store
from dflsim.core.functions import State, Tensors
from dflsim.core.operations import Program
from dflsim.errors import InputError
from dflsim.results.files import replacing, set_aside
from dflsim.results.run import FORMAT
from dflsim.results.warning_log import notify

CHECKPOINT = "checkpoint.safetensors"

PROGRESS = "progress"
"""A checkpoint's JSON. It is a tensor of bytes, because the header that metadata goes into is limited."""

CHECKPOINT_SECONDS = 20.0
MOST_CHECKPOINT_SHARE = 0.05


def _arrays(tensors: Tensors) -> dict[str, NDArray[Any]]:
    # safetensors refuses tensors that share memory, which a rule's state may, but takes such arrays.
    return {name: each.contiguous().numpy(force=True) for name, each in tensors.items()}


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(_arrays(tensors), partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: {error}") from error
        # safetensors makes its files private, unlike the others in the folder.
        partial.chmod(partial.parent.stat().st_mode & 0o666)


def _checksum(tensors: Iterator[tuple[str, torch.Tensor]]) -> str:
    """Of every name, shape and value, in any order."""
    total = 0
    for name, tensor in tensors:
        values = np.ascontiguousarray(tensor.numpy(force=True))
        total += zlib.crc32(values.data, zlib.crc32(f"{name} {values.dtype} {values.shape}".encode()))
    return str(total)


def named_tensors(store: Store, program: Program) -> Tensors:
    """Every version that is in use, and all state."""
    tensors = {f"state/{scope}/{name}": matrix.tensor for (scope, name), matrix in store.states.items()}
    for name, (id, _) in program.live_versions().items():
        indices, tensors[f"values/{name}"] = store.value(id)
        if indices is not None:
            tensors[f"indices/{name}"] = indices
    for node, state in store.own_states.items():
        for name, value in state.items():
            if not isinstance(value, torch.Tensor):
                raise InputError(
                    f"aggregator: state['{name}'] is a {type(value).__name__}; only tensors are checkpointed"
                )
            tensors[f"own state/{node}/{name}"] = value
    return tensors


def restore(tensors: Mapping[str, torch.Tensor], store: Store, program: Program) -> None:
    """The reverse of `named_tensors`. Raises KeyError for a version that the checkpoint lacks."""
    for name, (id, form) in program.live_versions().items():
        indices, values = store.add(id, form)
        values.copy_(tensors[f"values/{name}"])
        if indices is not None:
            indices.copy_(tensors[f"indices/{name}"])
    for key in tensors:
        section, owner, name = [*key.split("/", 2), "", ""][:3]
        if section == "state":
            saved = tensors[key]
            store.state(owner, State(name, saved.shape[1], saved.dtype)).tensor.copy_(saved)  # type: ignore[arg-type]
        elif section == "own state":
            store.own_states[int(owner)][name] = tensors[key].to(store.device.place, copy=True)


class _Stored(Mapping[str, torch.Tensor]):
    """Reads each tensor when it is asked for, so that a large checkpoint is never in memory twice."""

    def __init__(self, path: Path) -> None:
        self._file = safetensors.safe_open(path, "pt")
        self._names = dict.fromkeys(self._file.offset_keys())
        self.metadata: dict[str, str] = self._file.metadata() or {}

    def __getitem__(self, name: str) -> torch.Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._path = folder / CHECKPOINT
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, tensors: Tensors, progress: dict[str, Any]) -> None:
        began = time.monotonic()
        tensors = {name: each.cpu() for name, each in tensors.items()}
        tensors[PROGRESS] = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        save_tensors(
            self._path, tensors, {"format": str(FORMAT), "checksum": _checksum(iter(tensors.items()))}
        )
        cost = time.monotonic() - began
        self._next = time.monotonic() + max(CHECKPOINT_SECONDS, cost / MOST_CHECKPOINT_SHARE)

    @cached_property
    def progress(self) -> dict[str, Any] | None:
        """What `save` was given, with its `format`. None if there is no checkpoint, or only a damaged one."""
        if not self._path.exists():
            return None
        try:
            stored = _Stored(self._path)
            stored_format = int(stored.metadata["format"])
            if stored_format > 1 and _checksum(iter(stored.items())) != stored.metadata["checksum"]:
                raise ValueError("its checksum is wrong")
            progress = json.loads(stored[PROGRESS].numpy().tobytes())
        except (safetensors.SafetensorError, ValueError, KeyError) as error:
            notify(f"{self._path} is damaged ({error}), so the run starts again")
            set_aside(self._path)
            return None
        if stored_format > FORMAT:
            raise self.unusable("a later release of dflsim wrote it")
        return progress | {"format": stored_format}

    def tensors(self) -> Mapping[str, torch.Tensor]:
        return _Stored(self._path)

    def unusable(self, reason: str) -> InputError:
        return InputError(f"{self._path}: {reason}; delete it to start the run again")

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
