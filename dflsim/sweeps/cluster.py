"""Runs a sweep's jobs on a Dask cluster. Inputs and results travel over the network."""

import hashlib
import pickle
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dflsim.errors import InputError, ScenarioWarning
from dflsim.results.files import locked, write_atomically
from dflsim.runner import resolve_device
from dflsim.scenario.identity import named_files, named_plugins
from dflsim.scenario.loading import dump_scenario
from dflsim.sweeps.jobs import Finished, Job, Outcome, run_packed
from dflsim.sweeps.worker import Worker, WorkerDied

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Inputs:
    """The files that a sweep names, by their absolute path on the machine that started it."""

    files: dict[str, bytes]
    import_roots: list[str]
    digest: str


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Dask client for an address or a cluster object. A client that is given stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'dflsim[cluster]'") from None
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def cluster_device(client: Any, device: str) -> str:
    if not client.nthreads():
        warnings.warn("the scheduler has no workers yet; waiting for one", ScenarioWarning, stacklevel=2)
    return client.submit(resolve_device, device, pure=False).result()


def run_on_cluster(jobs: list[Job], client: Any, finished: Finished) -> None:
    from distributed import as_completed

    # As a task's result the inputs are sent once, and unlike scattered data they outlast a lost worker.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        inputs = client.submit(bytes, pickle.dumps(_inputs(jobs)), pure=False)
        futures = {client.submit(_task, job.packed(), inputs, pure=False): job for job in jobs}
    try:
        for future in as_completed(futures, loop=client.loop):
            job = futures.pop(future)
            try:
                outcome, files = future.result()
            except Exception as error:
                outcome, files = Outcome(f"Dask lost the run: {error!r}"), {}
            future.release()
            if files:
                _store(job, files)
            finished(job, outcome)
    finally:
        client.cancel(list(futures))


def _inputs(jobs: list[Job]) -> Inputs:
    plugins = [each for job in jobs for each in named_plugins(job.scenario).values() if each.root]
    paths = {path for job in jobs for path in named_files(job.scenario).values()}
    paths.update(*(plugin.sources for plugin in plugins))
    files = {str(path): path.read_bytes() for path in sorted(paths)}
    roots = sorted({str(plugin.root) for plugin in plugins})
    return Inputs(files, roots, hashlib.sha256(pickle.dumps(files)).hexdigest()[:16])


def _store(job: Job, files: dict[str, bytes]) -> None:
    files["scenario.yaml"] = dump_scenario(job.scenario).encode()  # The worker's names the worker's copies.
    job.folder.mkdir(parents=True, exist_ok=True)
    with locked(job.folder):
        for name in sorted(files, key=lambda name: name == "summary.json"):  # A summary marks a run as done.
            write_atomically(job.folder / Path(name).name, files[name])


_thread = threading.local()


def _task(packed: bytes, inputs: bytes) -> tuple[Outcome, dict[str, bytes]]:
    """Each of Dask's threads keeps a child process, since a run needs PyTorch's global state to itself."""
    from distributed import get_worker

    if not hasattr(_thread, "worker"):
        _thread.worker = Worker()
    try:
        return _thread.worker.call(_run_from_copies, packed, inputs, Path(get_worker().local_directory))
    except WorkerDied as death:
        return Outcome(str(death)), {}


def _run_from_copies(packed: bytes, sent: bytes, scratch: Path) -> tuple[Outcome, dict[str, bytes]]:
    inputs: Inputs = pickle.loads(sent)

    def copy_of(path: str) -> Path:
        return scratch.joinpath("dflsim", inputs.digest, *Path(path).parts[1:])

    def relocate(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: relocate(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(relocate, value))
        if isinstance(value, Path) and str(value) in inputs.files:
            return copy_of(str(value))
        file, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
        return f"{copy_of(file)}:{name}" if file in inputs.files else value

    for path, contents in inputs.files.items():
        if not copy_of(path).exists():
            copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy_of(path), contents)
    roots = [str(copy_of(root)) for root in inputs.import_roots]
    sys.path[:] = [*roots, *(each for each in sys.path if each not in roots)]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        outcome = run_packed(packed, Path(folder), 1, relocate)
        written = [] if outcome.error else Path(folder).glob("[!.]*")
        return outcome, {path.name: path.read_bytes() for path in written if path.is_file()}
