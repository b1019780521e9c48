"""A run's checkpoint."""

import json
import time
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
import torch

from dflsim.compute.store import Store
from dflsim.core.operations import Tensors
from dflsim.errors import InputError
from dflsim.results.files import replacing
from dflsim.results.run import FORMAT

CHECKPOINT = "checkpoint.safetensors"

PROGRESS = "progress"
"""A checkpoint's JSON. It is a tensor of bytes, because the header that metadata goes into is limited."""

CHECKPOINT_SECONDS = 20.0
MOST_CHECKPOINT_SHARE = 0.05


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    # As arrays, since safetensors refuses tensors that share memory, which a rule's state may.
    arrays = {name: each.contiguous().numpy(force=True) for name, each in tensors.items()}
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: {error}") from error
        # safetensors makes its files private, unlike the others in the folder.
        partial.chmod(partial.parent.stat().st_mode & 0o666)


class Checkpoints:
    """A checkpoint holds the tensors and the scores so far. The rest comes from replaying the timeline."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CHECKPOINT
        self._next = time.monotonic() + CHECKPOINT_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, store: Store, progress: dict[str, Any]) -> None:
        began = time.monotonic()
        tensors = store.contents()
        for name, value in tensors.items():
            if not isinstance(value, torch.Tensor):
                raise InputError(
                    f"aggregator: state['{name.split('/', 2)[2]}'] is a {type(value).__name__}, "
                    "and only tensors can be checkpointed"
                )
        tensors[PROGRESS] = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        save_tensors(self._path, tensors, {"format": str(FORMAT)})
        cost = time.monotonic() - began
        self._next = time.monotonic() + max(CHECKPOINT_SECONDS, cost / MOST_CHECKPOINT_SHARE)

    def progress(self) -> dict[str, Any] | None:
        """What `save` was given, or None if there is no checkpoint."""
        if not self._path.exists():
            return None
        try:
            with safetensors.safe_open(self._path, "np") as file:
                return json.loads(file.get_tensor(PROGRESS).tobytes())
        except (safetensors.SafetensorError, ValueError) as error:
            raise self.unusable(f"it is damaged ({error})") from None

    def unusable(self, reason: str) -> InputError:
        return InputError(f"{self._path}: {reason}; delete it to start the run again")

    def restore(self, store: Store) -> None:
        with safetensors.safe_open(self._path, "pt") as file:
            for name in file.offset_keys():
                if name != PROGRESS:
                    store.restore(name, file.get_tensor(name))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
