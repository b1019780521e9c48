"""The part of a sweep that runs inside a Dask worker."""

import os
import tempfile
import threading
from typing import Any

lazy from distributed import get_worker

from dflsim.sweeps.gpus import take_turn
from dflsim.sweeps.worker import Worker

_thread = threading.local()


def child(on_gpu: bool, scratch: str) -> Worker:
    """Each thread keeps a child, since a run needs PyTorch's global state to itself."""
    if getattr(_thread, "on_gpu", None) != on_gpu:
        if hasattr(_thread, "worker"):
            _thread.worker.close()
        environment = {**os.environ, "TMPDIR": tempfile.mkdtemp(dir=scratch)}
        # Dask sets this to keep its own memory low. It would make a run fault its tensors in over and over.
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)
        _thread.turn = None
        if on_gpu and (gpus := _gpus()):
            environment["CUDA_VISIBLE_DEVICES"], _thread.turn = take_turn(gpus)
        _thread.worker, _thread.on_gpu = Worker(environment), on_gpu
    return _thread.worker


def _gpus() -> list[str]:
    probe = Worker(os.environ)
    try:
        return probe.call("dflsim.sweeps.gpus:visible_gpus")
    finally:
        probe.close()


def call_in_child(
    function: str, *arguments: Any, on_gpu: bool = False, seconds: float | None = None, topic: str = ""
) -> Any:
    """A Dask task. It announces its start under `topic`, since Dask counts queued tasks as processing."""
    host = get_worker()
    if topic:
        host.log_event(topic, host.get_current_task())
    # Checkpoints do not come back from a cluster, so a run that is out of time is not left to write one.
    return child(on_gpu, host.local_directory).call(function, *arguments, seconds=seconds, grace=0)
