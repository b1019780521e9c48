"""Gives each worker a GPU of its own, as far as they go round."""

import hashlib
import itertools
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import filelock
lazy import torch  # A Dask worker's own process imports this module, and should stay small.


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else list(map(str, range(count)))


def take_turn(gpus: list[str]) -> tuple[str, filelock.BaseFileLock]:
    """The next GPU among processes that know nothing of each other, and the lock that holds that turn."""
    sharers = (os.getuid(), socket.gethostname(), os.environ.get("SLURM_JOB_ID"), gpus)
    name = f"dflsim-gpus-{hashlib.sha256(repr(sharers).encode()).hexdigest()[:16]}"
    for turn in itertools.count():
        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"{name}-{turn}.lock"))
        with suppress(filelock.Timeout):
            lock.acquire(blocking=False)
            break
    return gpus[turn % len(gpus)], lock
