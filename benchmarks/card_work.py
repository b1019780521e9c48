"""Counts what the CUDA path does for each step. On a card, launches and uploads are the cost."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.measuring import workload
from benchmarks.stand_in import repeating, stand_in_card
from dflsim import Scenario
from dflsim.compute import local_training, scheduler
from dflsim.compute.tracing import kernels
from dflsim.core import devices
from dflsim.runner.loop import Run
from dflsim.runner.running import run_scenario
from dflsim.scenario.loading import load_scenario

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp": ("mlp", {}),
    "topk": ("topk", {}),
    "mlp with BatchNorm": ("mlp", {"model.norm": "batch"}),
    "swarm": ("swarm", {}),
    "swarm with top-k": ("swarm", {"compression": "topk"}),
}
COLUMNS = [
    "Workload",
    "Nodes in a wave",
    "In the gradient",
    "Outside it",
    "All, with graphs",
    "Bytes uploaded",
]


class _Tally:
    """Counts tensor calls other than views under `heading`, unless that is None."""

    def __init__(self) -> None:
        self.counts: Counter[str | None] = Counter()
        self.heading: str | None = None

    def add(self, heading: str | None, count: int = 1) -> None:
        # Tracing and capturing happen once in a run, and hold this lock.
        if self.heading is not None and not kernels.GLOBAL_STATE._is_owned():  # type: ignore[attr-defined]
            self.counts[heading] += count

    def under(self, heading: str | None, function: Callable[..., Any], outermost: bool = False) -> Any:
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            before = self.heading
            self.heading = heading if outermost or before is not None else None
            try:
                return function(*arguments, **keywords)
            finally:
                self.heading = before

        return wrapped


class _Counting(TorchDispatchMode):
    def __init__(self, tally: _Tally) -> None:
        super().__init__()
        self._tally = tally

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view and "view" not in func.name():
            self._tally.add(self._tally.heading)
        return func(*args, **(kwargs or {}))


def count_work(scenario: Scenario, graphs: bool) -> dict[str, float]:
    """For each step: the calls in the `gradient` and `outside` it, `bytes` uploaded, and training `waves`."""
    tally, prepare, upload = _Tally(), scheduler._prepare_thread, devices.on_device
    verified, train = kernels.Kernels._verified, local_training.LocalTraining.__call__

    def counting_thread() -> None:
        prepare()
        _Counting(tally).__enter__()

    def counted_upload(array: Any, device: Any) -> Any:
        tally.add("bytes", array.nbytes)
        tally.add("outside")
        return upload(array, device)

    def counted_kernel(*arguments: Any, **keywords: Any) -> Any:
        return (function := verified(*arguments, **keywords)) and tally.under("gradient", function)

    def counted_training(*arguments: Any) -> Any:
        tally.add("waves")
        return train(*arguments)

    def counted_graph(call: Any) -> Any:
        replay, results = repeating(call)
        return lambda: (tally.add("outside"), tally.under(None, replay)()), results

    with ExitStack() as stack:
        for replacement in (
            stand_in_card(graph=counted_graph),
            warnings.catch_warnings(action="ignore"),
            patch.object(scheduler, "_prepare_thread", counting_thread),
            patch.object(devices, "on_device", counted_upload),
            patch.object(kernels.Kernels, "_verified", counted_kernel),
            patch.object(local_training.LocalTraining, "__call__", counted_training),
            patch.object(Run, "_end_window", tally.under("outside", Run._end_window, outermost=True)),
        ):
            stack.enter_context(replacement)
        scenario = load_scenario(scenario, {"compute.cuda_graphs": graphs, "eval.samples": 10})
        steps = run_scenario(scenario, None, device="cpu", threads=1).summary["activations"]
    return {heading: tally.counts[heading] / steps for heading in ("gradient", "outside", "bytes", "waves")}


def card_rows() -> Iterator[list[Any]]:
    for name, (base, overrides) in CASES.items():
        length = 10 if base == "swarm" else 50
        scenario = workload(base, overrides | {"duration": length, "eval.every": length})
        plain, captured = (count_work(scenario, graphs) for graphs in (False, True))
        launches = captured["gradient"] + captured["outside"]
        yield [
            name,
            1 / plain["waves"],
            plain["gradient"],
            plain["outside"],
            launches,
            f"{plain['bytes']:,.0f}",
        ]
