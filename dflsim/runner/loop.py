"""One run: the engine makes a window, the recorder reads it, and the compute runs it."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dflsim.compute.device import Device
from dflsim.compute.executor import Executor
from dflsim.compute.learner import Learner, Learning
from dflsim.compute.scheduler import Threads
from dflsim.compute.store import Store
from dflsim.core.functions import LINK_SHARES
from dflsim.core.operations import Program
from dflsim.engine.timeline import Log
from dflsim.errors import InputError, ScenarioWarning
from dflsim.learning.data import Data
from dflsim.learning.final import FinalModels
from dflsim.learning.metrics import name_is_taken
from dflsim.learning.sizes import ModelSize, measure_model
from dflsim.measure.coordinates import CoordinateAges
from dflsim.measure.evaluation import (
    LEARNING_FIGURES,
    Callback,
    Snapshot,
    has_diverged,
    own_figures,
    residual_figures,
    score_models,
)
from dflsim.measure.node_history import NodeHistory
from dflsim.measure.presence import positions_table
from dflsim.measure.recorder import Recorder
from dflsim.measure.usage import usage_by_node
from dflsim.methods.protocol import Probe
from dflsim.results.files import finite_or_none
from dflsim.results.run import FORMAT, RunResult
from dflsim.runner import format_1
from dflsim.runner.assembly import assemble
from dflsim.runner.checkpoint import Checkpoints, named_tensors, restore
from dflsim.runner.summary import (
    VERSIONS,
    biases,
    class_table,
    influence_summary,
    learning_summary,
    own_summary,
)
from dflsim.scenario.build import build_network, review
from dflsim.scenario.estimate import Estimate, follows_coordinates
from dflsim.scenario.loading import resolved
from dflsim.scenario.longer import Numbers
from dflsim.scenario.schema import Scenario

CPU_WINDOW_WORK = 2**34
"""Bytes that a window's trainings may make on a CPU: some seconds' work, so that checkpoints keep coming."""

LEAST_WINDOW_STEPS = 16

ELSEWHERE = "replaying the run led elsewhere, so a library has changed or a plug-in does not repeat"


class Run:
    """Without `data`, nothing is trained."""

    def __init__(
        self,
        scenario: Scenario,
        estimate: Estimate,
        data: Data | None,
        device: Device,
        threads: Threads,
        callbacks: Sequence[Callback],
    ) -> None:
        self._scenario, self._threads, self._callbacks = scenario, threads, callbacks
        network, size, estimate = build_network(scenario), estimate.model, estimate.on_card(device.card_bytes)
        if data is not None and data.shape != estimate.shape:
            size = measure_model(scenario.model, data.shape, scenario.channel.chunk_bytes)
        count, layout, self._window_steps = network.node_count, size.layout, estimate.window_steps
        review(scenario, network, layout)
        self.names = network.graph.names[:count]
        self._honest = ~scenario.attack.attackers(self.names, scenario.seed)

        self.store = Store(layout, device, {"node": count, "link": len(network.graph.sources), "server": 1})
        self.learner: Learner | None = None
        self._executor: Executor | None = None
        self._samples: list[int] | None
        if data is not None:
            self.learner = self._learner(data, size)
            self._executor = self.learner.executor
            if not device.is_card:
                affordable = CPU_WINDOW_WORK // max(1, self.learner.step_bytes)
                self._window_steps = min(self._window_steps, max(LEAST_WINDOW_STEPS, affordable))
        else:
            self._samples = scenario.data.samples(scenario.seed, count)
            if self._samples is None and scenario.server:
                raise InputError(
                    "--no-train: which clients have rows, and so take part, depends on labels that are "
                    "not on this machine; fetch the data set, or use data.partition: iid"
                )
            if self._samples is None and scenario.nodes.speed:
                raise InputError(
                    "--no-train: under nodes.speed, a step's time depends on the node's rows, and so on "
                    "labels that are not on this machine; fetch the data set, or use data.partition: iid"
                )
            if follows_coordinates(scenario):
                self._executor = Executor(self.store, threads, threads.threads)

        framing = scenario.framing(layout)
        self._coordinates: CoordinateAges | None = None
        if self._executor is not None:
            self.store.models.reserve(estimate.versions)
            if framing.form != layout.dense.form:
                self.store.pool(framing.form).reserve(estimate.packets)
        self._program = Program(layout)
        self.simulation = assemble(
            scenario, network, self._program, self._samples or [1] * count, self._honest
        )
        self.recorder = Recorder(scenario, self.simulation, layout, self._samples)
        if self._executor is not None and framing.sparse:
            # Counting each coordinate's age slows a run by about a fifth, so it is done on request.
            distribution = self.recorder.traffic.distribution if scenario.record.aoi_thresholds else None
            self._coordinates = CoordinateAges(self.store, framing, threads, distribution)
        self.diverged = False
        self.can_checkpoint = self.learner is not None and not self.learner.has_hidden_state
        self._first_format = FORMAT
        self._rows: list[dict[str, Any]] = []
        self._by_node: dict[str, Any] = {}
        self._metrics = [metric.column for metric in scenario.eval.metrics] if self.learner else []
        self._from_callbacks: list[str] = []
        self._history = NodeHistory(self.names, scenario.record.nodes, scenario.seed)
        self._numbers = Numbers(network) if scenario.record.state else None

    def _learner(self, data: Data, size: ModelSize) -> Learner:
        scenario = self._scenario
        split = scenario.data.split(data, scenario.seed, len(self.names))
        self._samples = [len(shard) for shard in split.shards]
        learning = Learning(
            seed=scenario.seed,
            model=scenario.model,
            names=self.names,
            saved=scenario.model.saved(),
            constants=size.constants,
            train=scenario.train,
            augment=scenario.data.augment,
            optimizer_lasts=scenario.server is None,
            test_rows=scenario.eval.samples,
            metrics=scenario.eval.metrics,
            batched=scenario.compute.batched,
            cuda_graphs=scenario.compute.cuda_graphs,
        )
        learner = Learner(learning, data, split.shards, self.store, self._threads)
        learner.prepare(split.validation)
        return learner

    def advance(self, checkpoints: Checkpoints | None) -> Iterator[float | None]:
        """Yields the share that is done after each window, or None while it replays up to the checkpoint."""
        if checkpoints is not None and checkpoints.progress:
            yield from self._resume(checkpoints, checkpoints.progress)
        simulation = self.simulation
        while not simulation.finished:
            evaluate = simulation.run_window(self._window_steps)
            self._end_window(compute=True)
            if evaluate:
                self._evaluate()
            if self.diverged:
                return
            yield simulation.position / simulation.plan.horizon

    def _end_window(self, compute: bool) -> None:
        log = self.simulation.log
        self.recorder.observe_log()
        packets = log.deliveries() if compute and self._coordinates else []
        # The log would keep every model of the window in use, so that no row could be used twice.
        log.clear()
        window = self._program.cut()
        self.recorder.observe(window)
        if self._numbers is not None:
            self._numbers.observe(window)
        if compute and self._executor is not None:
            choices = self.recorder.choices
            self._executor.run(choices.keeping_unread(window) if choices else window)
            if choices:
                choices.observe(self.store, self._threads)
            if self._coordinates is not None:
                self._coordinates.observe(packets)

    def _place(self) -> dict[str, Any]:
        """Many steps can share an instant, so the counts say where in it a run stands."""
        traffic = self.recorder.traffic
        return {
            "nanoseconds": self.simulation.timeline.now,
            "steps": traffic.steps,
            "events_hash": traffic.events.hexdigest(),
        }

    def save(self, checkpoints: Checkpoints, wall_seconds: float) -> None:
        tensors = named_tensors(self.store, self._program)
        tensors |= {f"recorder/{name}": each for name, each in self.recorder.memory().items()}
        tensors |= self.learner.memory() if self.learner else {}
        progress: dict[str, Any] = {"place": self._place(), "rows": self._rows, "by_node": self._by_node}
        progress |= {"node_history": self._history.evaluations, "from_callbacks": self._from_callbacks}
        progress["numbers"] = self._numbers.hexdigest() if self._numbers else None
        checkpoints.save(
            tensors, progress | {"wall_seconds": wall_seconds, "first_format": self._first_format}
        )

    def _resume(self, checkpoints: Checkpoints, saved: dict[str, Any]) -> Iterator[None]:
        simulation, traffic, evaluations = self.simulation, self.recorder.traffic, 0
        self._first_format = saved.get("first_format", saved["format"])
        if self._first_format == 1:
            format_1.hold_models_as_before(simulation.agents)
        while evaluations < len(saved["rows"]) and not simulation.finished:
            evaluated = simulation.run_window(self._window_steps)
            self._end_window(compute=False)
            if evaluated and saved["format"] == 1:
                # The replay knows figures of the network that format 1 did not have.
                saved["rows"][evaluations] = self.recorder.figures() | saved["rows"][evaluations]
            evaluations += evaluated
            yield None
        if saved["format"] == 1:
            saved["place"] = self._search_for(saved["place"][0])
        while (steps := saved["place"]["steps"] - traffic.steps) > 0:
            if simulation.finished or simulation.run_window(min(steps, self._window_steps)):
                break
            self._end_window(compute=False)
            yield None
        if self._numbers is not None and self._numbers.hexdigest() != saved["numbers"]:
            raise InputError(
                "the run cannot go on from its checkpoint, since its rates or weights so far would have been "
                "others: a plug-in heeds the run's length, or a library has changed; use another folder"
            )
        if self._place() != saved["place"]:
            raise checkpoints.unusable(ELSEWHERE)
        try:
            tensors = checkpoints.tensors()
            if saved["format"] == 1:
                tensors = format_1.migrated(tensors, self.store, self._program, simulation)
            restore(tensors, self.store, self._program)
        except KeyError, ValueError:
            raise checkpoints.unusable(ELSEWHERE) from None
        remembered = [key for key in tensors if key.startswith("recorder/")]
        self.recorder.resume({key.removeprefix("recorder/"): tensors[key].clone() for key in remembered})
        if self.learner is not None:
            self.learner.resume(tensors)
        self._rows, self._by_node = saved["rows"], saved["by_node"]
        self._history.evaluations = saved.get("node_history", [])
        self._from_callbacks = saved.get("from_callbacks", [])

    def _search_for(self, events_hash: str) -> dict[str, Any]:
        """Format 1 names its place by this hash alone, so the replay goes step by step until it fits."""
        simulation, log, events = self.simulation, self.simulation.log, self.recorder.traffic.events.copy()
        while events.hexdigest() != events_hash and not simulation.finished:
            if len(log.steps) >= self._window_steps:
                self._end_window(compute=False)
            steps, transfers = len(log.steps), len(log.transfers)
            if simulation.run_window(steps + 1):
                break
            events.update(Log(log.steps[steps:], log.transfers[transfers:]))
        self._end_window(compute=False)
        return self._place() | {"events_hash": events_hash}

    def _collect_ages(self) -> None:
        if self._coordinates is not None:
            self.recorder.traffic.chunk_age.sums = self._coordinates.sums()

    def _evaluate(self) -> None:
        simulation, learner, models = self.simulation, self.learner, self.simulation.models()
        self._collect_ages()
        row = self.recorder.evaluation() | dict.fromkeys(LEARNING_FIGURES, np.nan)
        states = {key: matrix.tensor for key, matrix in self.store.states.items()} if learner else {}
        probe = Probe(simulation.agents, simulation.in_flight, states, len(models))
        row |= self._threads.call(self._scenario.aggregator.measure, probe)
        if learner is not None:
            for taken in row.keys() & self._metrics:
                raise InputError(f"eval.metrics: {name_is_taken(taken)}")
            figures, self._by_node = score_models(learner, models, self._honest)
            self._history.observe(row["time"], self._by_node)
            stepped = [node.index for node in compress(simulation.nodes, self._honest) if node.step]
            shared = self._scenario.server is not None
            row |= figures | residual_figures(learner, models, stepped, self._scenario.eval.mismatch, shared)
            self.diverged = has_diverged(self._rows[0] if self._rows else row, row)
        own = own_figures(self._callbacks, Snapshot(row["time"], self.names, dict(row), learner, models))
        self._from_callbacks = list(own)
        self._rows.append(row | own)

    def models(self) -> FinalModels | None:
        return self.learner.final_models(self.simulation.models()) if self.learner else None

    def _links(self) -> pd.DataFrame:
        tallies = self.store.states.get(("link", LINK_SHARES))
        if self._executor is None:
            links = self.recorder.links(None)
        else:
            links = self.recorder.links(
                tallies.tensor.cpu().numpy()[:, 0] if tallies else np.zeros(len(self.simulation.links))
            )
        if self._samples is None and self._scenario.aggregator.may_read_samples:
            links["weight"] = np.nan
        return links

    def result(self, status: str) -> RunResult:
        scenario, simulation, recorder = self._scenario, self.simulation, self.recorder
        self._collect_ages()
        models, metrics, links = simulation.models(), pd.DataFrame(self._rows), self._links()
        nodes = pd.DataFrame(
            {
                "node": self.names,
                "honest": self._honest,
                "period": simulation.network.period,
                "samples": self._samples or np.nan,
                "activations": [node.step for node in simulation.nodes],
                **usage_by_node(simulation),
                "accuracy": self._by_node.get("accuracy", np.nan),
                "loss": self._by_node.get("loss", np.nan),
                **{name: each for name, each in self._by_node.items() if name != "classes"},
                **recorder.nodes(),
            }
        )
        # A node with no rows makes no updates, so influence is unknown where the shards are.
        final = [model.id for model in compress(models, self._honest)]
        times = [*metrics["time"], recorder.now]
        weights = recorder.influence.update_weights(final, times) if self._samples else None
        if "bias" not in metrics:  # A callback may have taken the name.
            metrics["bias"] = np.nan if weights is None else biases(scenario, weights[:-1], nodes)
        updates = sum(node.step for node in simulation.nodes if node.samples)
        nodes["influence"], bias = influence_summary(
            scenario, None if weights is None else weights[-1], nodes, updates
        )
        if scenario.aggregator.needs_every_message and (dropped := links["dropped"].sum()):
            message = (
                f"{dropped} messages that {scenario.aggregator.kind} needs were dropped from full queues"
            )
            warnings.warn(message, ScenarioWarning, stacklevel=2)
        copies = self._coordinates or recorder.traffic.copies
        distribution, ages = recorder.distribution(copies.held(recorder.now) if copies else ())
        summary = {
            "format": FORMAT,
            "status": status,
            **learning_summary(scenario, metrics),
            **bias,
            **{name: value for name, value in recorder.figures().items() if not name.endswith("_std")},
            **distribution,
            "parameters": self.store.layout.parameters,
            "events_hash": recorder.traffic.events.hexdigest(),
            "weights_hash": self.learner.weights_hash(models) if self.learner else None,
            "device": self.store.device.place.type,
            "versions": VERSIONS,
        }
        summary |= own_summary(summary, self._rows[-1], [*self._metrics, *self._from_callbacks])
        summary = {name: finite_or_none(value) for name, value in summary.items()}
        classes = class_table(self.names, self._by_node)
        tables = metrics, nodes, links, classes, recorder.link_history()
        positions = positions_table(simulation.network.graph, recorder.now)
        return RunResult(
            summary,
            *tables,
            resolved(scenario),
            ages=ages,
            sawtooth=recorder.sawtooth(),
            positions=positions,
            node_history=self._history.table(),
        )
