"""One run: the engine makes a window, the recorder reads it, and the compute runs it."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from dflsim.compute.executor import execute
from dflsim.compute.learner import Learner
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.operations import Operations, Program, Tensors
from dflsim.errors import ScenarioWarning
from dflsim.learning.data import Data
from dflsim.learning.flat import measure_layout
from dflsim.measure.evaluation import (
    LEARNING_FIGURES,
    Callback,
    Snapshot,
    has_diverged,
    own_figures,
    score_models,
)
from dflsim.measure.recorder import Recorder
from dflsim.methods.protocol import Probe
from dflsim.results.files import finite_or_none
from dflsim.results.run import FORMAT, RunResult
from dflsim.runner.assembly import assemble
from dflsim.runner.checkpoint import Checkpoints
from dflsim.runner.summary import VERSIONS, class_table, influence_summary, learning_summary
from dflsim.scenario.build import build_network, review
from dflsim.scenario.estimate import Estimate, follows_coordinates
from dflsim.scenario.loading import resolved
from dflsim.scenario.schema import Scenario

CPU_WINDOW_WORK = 2**34
"""Bytes that a window's trainings may make on a CPU: some seconds' work, so that checkpoints keep coming."""

LEAST_WINDOW_STEPS = 16

RECORDER = "recorder"


class Run:
    """Without `data`, nothing is trained."""

    def __init__(
        self,
        scenario: Scenario,
        estimate: Estimate,
        data: Data | None,
        device: str,
        workers: Threads,
        callbacks: Sequence[Callback],
    ) -> None:
        self._scenario, self._workers, self._callbacks = scenario, workers, callbacks
        network, layout = build_network(scenario), estimate.layout
        count, window_steps = network.node_count, estimate.window_steps
        if data is not None:
            layout = measure_layout(scenario.model, data.shape, scenario.channel.chunk_bytes)
        review(scenario, network, layout)
        self.names = network.graph.names[:count]
        self._honest = ~scenario.attack.attackers(self.names, scenario.seed)

        self.store, self.learner = Store(layout, torch.device(device)), None
        self._computes = data is not None or follows_coordinates(scenario)
        self.store.reserve(estimate.versions * self._computes)
        if data is not None:
            split = scenario.data.split(data, scenario.seed, count)
            samples = [len(shard) for shard in split.shards]
            self.learner = Learner(scenario, data, split, self.store, workers)
            if device == "cpu":
                affordable = CPU_WINDOW_WORK // max(1, self.learner.step_bytes)
                window_steps = min(window_steps, max(LEAST_WINDOW_STEPS, affordable))
        else:
            samples = [max(1, scenario.data.shape(count).train_rows // count)] * count

        self._program = program = Program(layout, self.store.release)
        self.simulation = assemble(scenario, network, program, samples, self._honest, window_steps)
        self.recorder = Recorder(scenario, self.simulation, program, self._computes)
        self.diverged = False
        self.can_checkpoint = self.learner is not None and not self.learner.has_hidden_state
        self._windows = 0
        self._rows: list[dict[str, Any]] = []
        self._by_node: dict[str, Any] = {}

    def advance(self, checkpoints: Checkpoints | None) -> Iterator[float | None]:
        """Yields the share that is done after each window, or None while it replays the checkpoint's."""
        windows = self.simulation.windows()
        if checkpoints is not None and (saved := checkpoints.progress()):
            for log, _ in islice(windows, saved["windows"]):
                self.recorder.observe(log)
                yield None
            if self._place() != saved["place"]:
                raise checkpoints.unusable(
                    "replaying the run led elsewhere, so a library has changed or a plug-in does not repeat"
                )
            checkpoints.restore(self.store)
            self.recorder.resume(self.store.states.pop(RECORDER))
            self._windows, self._rows, self._by_node = saved["windows"], saved["rows"], saved["by_node"]
        for log, evaluate in windows:
            self._windows += 1
            self._compute(self.recorder.observe(log))
            if evaluate:
                self._evaluate()
            if self.diverged:
                return
            yield self.simulation.position / self.simulation.plan.horizon

    def _place(self) -> list[Any]:
        """Tells whether a replay has come to where the checkpoint's tensors belong."""
        return [self.recorder.traffic.events_hash, self._program.versions]

    def _compute(self, operations: Operations) -> None:
        if self._computes:
            execute(operations, self.store, self._workers, self.learner)

    def save(self, checkpoints: Checkpoints, wall_seconds: float) -> None:
        self.store.states[RECORDER] = self.recorder.memory()
        progress = {"windows": self._windows, "rows": self._rows, "by_node": self._by_node}
        checkpoints.save(self.store, progress | {"place": self._place(), "wall_seconds": wall_seconds})

    def _evaluate(self) -> None:
        simulation, learner, models = self.simulation, self.learner, self.simulation.models()
        self.recorder.traffic.collect(self.store.states)
        row = self.recorder.evaluation() | dict.fromkeys(LEARNING_FIGURES, np.nan)
        probe = Probe(
            simulation.agents, simulation.in_flight, self.store.states if learner else {}, len(models)
        )
        row |= self._workers.call(self._scenario.aggregator.measure, probe)
        if learner is not None:
            figures, self._by_node = score_models(learner, models, self._honest)
            row |= figures
            self.diverged = has_diverged(self._rows[0] if self._rows else row, row)
        row |= own_figures(self._callbacks, Snapshot(row["time"], self.names, dict(row), learner, models))
        self._rows.append(row)

    def models(self) -> Tensors:
        """Each node's state_dict, under its name."""
        assert self.learner is not None
        return {
            f"{name}/{key}": tensor.clone()
            for node, (name, version) in enumerate(zip(self.names, self.simulation.models(), strict=True))
            for key, tensor in self.learner.module(version, node).state_dict().items()
        }

    def result(self, status: str) -> RunResult:
        scenario, simulation, recorder = self._scenario, self.simulation, self.recorder
        recorder.traffic.collect(self.store.states)
        models, metrics, links = (
            simulation.models(),
            pd.DataFrame(self._rows),
            recorder.links(self.store.states),
        )
        nodes = pd.DataFrame(
            {
                "node": self.names,
                "honest": self._honest,
                "period": simulation.network.period,
                "samples": [node.samples if self.learner else np.nan for node in simulation.nodes],
                "activations": [node.step for node in simulation.nodes],
                "accuracy": self._by_node.get("accuracy", np.nan),
                "loss": self._by_node.get("loss", np.nan),
            }
        )
        weights = recorder.influence.update_weights([model.id for model in compress(models, self._honest)])
        updates = sum(node.step for node in simulation.nodes if node.samples)
        nodes["influence"], bias = influence_summary(scenario, weights, nodes, updates)
        if scenario.aggregator.needs_every_message and (dropped := links["dropped"].sum()):
            message = (
                f"{dropped} messages that {scenario.aggregator.kind} needs were dropped from full queues"
            )
            warnings.warn(message, ScenarioWarning, stacklevel=2)
        summary = {
            "format": FORMAT,
            "status": status,
            **learning_summary(scenario, metrics),
            **bias,
            **{name: value for name, value in recorder.figures().items() if not name.endswith("_std")},
            "parameters": self.store.layout.parameters,
            "events_hash": recorder.traffic.events_hash,
            "weights_hash": self.learner.weights_hash(models) if self.learner else None,
            "device": self.store.device.type,
            "versions": VERSIONS,
        }
        summary = {name: finite_or_none(value) for name, value in summary.items()}
        classes = class_table(self.names, self._by_node)
        return RunResult(summary, metrics, nodes, links, classes, recorder.link_history(), resolved(scenario))
