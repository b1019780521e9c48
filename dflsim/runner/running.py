"""Runs a scenario, with all that surrounds it: the device, the folder, checkpoints and Ctrl-C."""

import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import joblib
import torch

from dflsim.compute.device import Device
from dflsim.compute.precision import cuda_precision
from dflsim.compute.scheduler import Threads
from dflsim.errors import InputError, ScenarioWarning, suggestion
from dflsim.learning.datasets import reading_once
from dflsim.measure.evaluation import Callback
from dflsim.results.aggregation_log import AggregationLog
from dflsim.results.files import locked, replacing
from dflsim.results.run import MODELS, TRACE, RunResult
from dflsim.results.warning_log import logged_warnings
from dflsim.runner.checkpoint import Checkpoints, save_tensors
from dflsim.runner.folder import claim, lengthen, results_so_far, shorter_run, stored_identity
from dflsim.runner.garbage import Collector
from dflsim.runner.loop import Run
from dflsim.runner.summary import changed_versions
from dflsim.runner.witness import Witness
from dflsim.scenario.estimate import estimate
from dflsim.scenario.identity import identity
from dflsim.scenario.loading import dump_scenario
from dflsim.scenario.schema import Scenario

DEVICES = ("auto", "cpu", "cuda")
MOST_KEPT_BYTES = 2**28


def resolve_device(name: str) -> str:
    if name not in DEVICES:
        raise InputError(f"unknown device '{name}'; {suggestion(name, DEVICES)}")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device cuda: PyTorch finds no CUDA device here; use cpu or auto")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def run_scenario(
    scenario: Scenario,
    out: Path | None,
    *,
    train: bool = True,
    device: str = "auto",
    threads: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Callable[[float], None] | None = None,
    keep_models: bool = False,
) -> RunResult:
    """Runs the scenario, resumes it from `out`, or returns the result that is already there.

    With `keep_models`, the result holds a copy of the final models, unless they are large.
    """
    device = resolve_device(device)
    with Collector() as collector, logged_warnings() as warned, reading_once():
        return _run(
            scenario, out, train, device, threads, callbacks, progress, keep_models, collector, warned
        )


def _run(
    scenario: Scenario,
    out: Path | None,
    train: bool,
    device: str,
    threads: int | None,
    callbacks: Sequence[Callback],
    progress: Callable[[float], None] | None,
    keep_models: bool,
    collector: Collector,
    warned: list[str],
) -> RunResult:
    began, sizes = time.perf_counter(), estimate(scenario, train)
    if threads is not None and threads < 1:
        raise InputError(f"threads: must be 1 or more, not {threads}")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise InputError("callbacks: expected a list of functions, such as callbacks=[measure]")
    if out is None and (scenario.record.trace or scenario.record.models or scenario.record.state):
        raise InputError(
            "record.trace, record.models and record.state write files, so the run needs a folder (`out`)"
        )
    with ExitStack() as stack:
        who, earlier, shorter = {}, None, None
        if out is not None:
            stack.enter_context(locked(out))
            who = identity(scenario, device, train, callbacks)
            shorter = shorter_run(out, who)
            earlier = results_so_far(out, shorter or who)
            if earlier and earlier["status"] != "interrupted" and not shorter:
                result = RunResult.load(out)
                result.remember(scenario)
                result.show_warnings()
                return result
        if shortage := sizes.shortage(device):
            raise InputError(shortage)
        reading = time.perf_counter()
        data = scenario.data.load(scenario.seed, sizes.nodes) if train else None
        began += time.perf_counter() - reading

        stack.enter_context(cuda_precision(device, scenario.compute.precision))
        place = Device.named(device if train else "cpu")
        # CUDA's libraries set themselves up anew for each thread that calls them.
        pool = stack.enter_context(
            Threads(1 if place.is_card else threads or joblib.cpu_count(only_physical_cores=True))
        )
        run = Run(scenario, sizes, data, place, pool, callbacks)
        stack.enter_context(closing(run.recorder.influence))
        checkpoints = Checkpoints(out) if out is not None and run.can_checkpoint else None
        if checkpoints is not None and (saved := checkpoints.progress):
            began -= saved["wall_seconds"]
            for message in [*earlier["warnings"], *changed_versions(earlier)] if earlier else []:
                warnings.warn(message, ScenarioWarning, stacklevel=1)
        if out is not None:
            witness = Witness(out, scenario, callbacks, who)
            # The folder stays the shorter run's until the replay has shown that this one is its sequel.
            claim(out, stored_identity(out) if shorter else witness.identity, dump_scenario(scenario))

        status = "complete"
        with (
            _tracing(run, out if scenario.record.trace else None) as flush,
            _deferred_interrupt() as interrupt,
        ):
            for share in run.advance(checkpoints):
                flush()
                collector.between_windows()
                if share is None:
                    continue
                if shorter and out is not None:
                    lengthen(out, witness.identity, dump_scenario(scenario))
                    shorter = None
                if progress is not None:
                    progress(share)
                if checkpoints is not None and share < 1 and (checkpoints.due or interrupt.is_set()):
                    witness.record()
                    run.save(checkpoints, time.perf_counter() - began)
                if interrupt.is_set() and share < 1:
                    status = "interrupted"
                    break

        if shorter and out is not None:
            lengthen(out, witness.identity, dump_scenario(scenario))
        keeps_state = scenario.record.state and status == "complete" and not run.diverged
        if checkpoints is not None and keeps_state:
            witness.record()
            run.save(checkpoints, time.perf_counter() - began)
        result = run.result("diverged" if run.diverged else status)
        keep_models &= 4 * len(set(run.simulation.models())) * run.store.layout.length <= MOST_KEPT_BYTES
        models = run.models() if keep_models or scenario.record.models else None
        result.remember(scenario, models if keep_models else None)
        result.warnings = list(warned)
        optional_files = [TRACE] if scenario.record.trace else []
        if out is not None:
            witness.record()
            result.write_tables(out)
            if scenario.record.models and models:
                save_tensors(out / MODELS, models.tensors())
                optional_files.append(MODELS)
        result.summary["wall_seconds"] = time.perf_counter() - began
        if out is not None:
            result.write_summary(out, optional_files)
        if checkpoints is not None and status != "interrupted" and not keeps_state:
            checkpoints.discard()
    if interrupt.is_set():
        raise KeyboardInterrupt
    return result


@contextmanager
def _tracing(run: Run, folder: Path | None) -> Iterator[Callable[[], None]]:
    """Yields what writes the rows so far."""
    if folder is None:
        yield lambda: None
        return
    simulation = run.simulation
    with (
        replacing(folder / TRACE) as path,
        closing(
            AggregationLog(path, simulation.network.graph.names, lambda: simulation.timeline.now)
        ) as trace,
    ):
        for node in simulation.nodes:
            node.observer = trace.observe
        yield trace.flush


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so the run can stop between windows. A second stops it now."""
    interrupt = threading.Event()
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield interrupt
        return

    def defer(*_: object) -> None:
        interrupt.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
