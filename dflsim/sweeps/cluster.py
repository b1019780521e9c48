"""Runs a sweep's jobs on a Dask cluster. Inputs and results travel over the network."""

import hashlib
import json
import pickle
import queue
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dflsim.components import Written
from dflsim.errors import InputError
from dflsim.results.files import locked, write_atomically
from dflsim.results.run import SCENARIO, SUMMARY, seal
from dflsim.results.warning_log import notify
from dflsim.scenario.identity import named_files, named_plugins
from dflsim.scenario.loading import dump_scenario
from dflsim.sweeps.dask_task import call_in_child
from dflsim.sweeps.jobs import Job, run_packed
from dflsim.sweeps.ledger import POLL_SECONDS, Ledger
from dflsim.sweeps.worker import Outcome

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Inputs:
    """The files that a sweep names, by their absolute path on the machine that started it."""

    files: dict[str, bytes]
    digest: str


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Dask client for an address or a cluster object. A client that is given stays open."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'dflsim[cluster]'") from None
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        if isinstance(scheduler, str):
            get_address_host(scheduler)  # A client that is given a malformed address hangs as it closes.
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def _ask(client: Any, question: str, *arguments: Any) -> Any:
    if client.status == "running":
        with suppress(OSError):
            return getattr(client, question)(*arguments)
    raise ConnectionError("the Dask scheduler has gone; run the sweep again to go on from here")


def _completions(client: Any, futures: list[Any]) -> Iterator[list[Any]]:
    """The futures that have ended since the last yield, which may be none. Says when nobody is at work."""
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    left, staffed = len(futures), True
    while left:
        batch = []
        with suppress(queue.Empty):
            batch.append(ended.get(timeout=POLL_SECONDS))
        batch += [ended.get() for _ in range(ended.qsize())]
        was_staffed, staffed = staffed, bool(_ask(client, "nthreads"))
        left -= len(batch)
        yield batch
        if left and was_staffed and not staffed:
            notify("the Dask scheduler has no workers; the sweep waits until one joins, or for Ctrl-C")


def cluster_device(client: Any, device: str) -> str:
    future = client.submit(call_in_child, "dflsim.runner.running:resolve_device", device, pure=False)
    for _ in _completions(client, [future]):
        pass
    return future.result()


def run_on_cluster(ledger: Ledger, client: Any, time_limit: float | None) -> None:
    jobs, topic = ledger.missing, f"dflsim-{uuid.uuid4()}"
    on_gpu = jobs[0].identity["device"] == "cuda" and jobs[0].identity["train"]
    options = {"on_gpu": on_gpu, "seconds": time_limit, "topic": topic, "pure": False}
    # As a task's result the inputs are sent once, and unlike scattered data they outlast a lost worker.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        inputs = client.submit(bytes, pickle.dumps(_inputs(jobs)), pure=False)
        futures = {
            client.submit(call_in_child, f"{__name__}:run_from_copies", job.packed(), inputs, **options): job
            for job in jobs
        }
    started: set[str] = set()
    try:
        for batch in _completions(client, list(futures)):
            for future in batch:
                job = futures.pop(future)
                try:
                    outcome = future.result()
                except Exception as error:
                    outcome = Outcome(f"on the cluster, {error}", repr(error))
                future.release()
                if outcome.files:
                    _store(job, outcome.files)
                ledger.finished(job, outcome)
            started.update(key for _, key in _ask(client, "get_events", topic))
            active = started & set().union(*_ask(client, "processing").values())
            ledger.under_way([job for future, job in futures.items() if future.key in active])
    finally:
        if client.status == "running":
            client.cancel(list(futures))


def _inputs(jobs: list[Job]) -> Inputs:
    plugins = [each for job in jobs for each in named_plugins(job.scenario).values() if each.root]
    paths = {path for job in jobs for path in named_files(job.scenario).values()}
    paths.update(*(plugin.sources for plugin in plugins))
    files = {str(path): path.read_bytes() for path in sorted(paths)}
    return Inputs(files, hashlib.sha256(pickle.dumps(files)).hexdigest()[:16])


def _store(job: Job, files: dict[str, bytes]) -> None:
    files[SCENARIO] = dump_scenario(job.scenario).encode()  # The worker's names the worker's copies.
    summary = json.loads(files.pop(SUMMARY))
    with locked(job.folder):
        for name, contents in files.items():
            write_atomically(job.folder / Path(name).name, contents)
        seal(job.folder, summary, summary["files"])


def run_from_copies(packed: bytes, sent: bytes) -> Outcome:
    """What a job does on the cluster."""
    inputs: Inputs = pickle.loads(sent)

    def copy_of(path: str | Path) -> Path:
        return Path(tempfile.gettempdir(), inputs.digest, *Path(path).parts[1:])

    def relocate(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: relocate(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(relocate, value))
        if isinstance(value, Path) and str(value) in inputs.files:
            return copy_of(value)
        if isinstance(value, Written):  # A plug-in's name.
            file, _, name = value.rpartition(":")
            kind = f"{copy_of(file)}:{name}" if file in inputs.files else value
            return Written.at(kind, value.place, copy_of(value.folder))
        return value

    for path, contents in inputs.files.items():
        if not copy_of(path).exists():
            copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(copy_of(path), contents)
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_packed(packed, Path(folder), 1, relocate)
        written = [] if outcome.error else Path(folder).glob("[!.]*")
        return replace(outcome, files={path.name: path.read_bytes() for path in written if path.is_file()})
