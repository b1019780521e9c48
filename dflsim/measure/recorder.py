"""Watches the network half of a run, and makes its figures and tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from dflsim.core.framing import Layout
from dflsim.core.functions import Tensors
from dflsim.core.messages import SECOND
from dflsim.core.streams import stream
from dflsim.core.window import Window
from dflsim.engine.simulation import Simulation
from dflsim.measure.influence import Influence
from dflsim.measure.link_weights import mixed_shares
from dflsim.measure.network_ages import NetworkAges, choose_origins
from dflsim.measure.presence import coordinates, up_shares
from dflsim.measure.sparse_influence import SparseInfluence
from dflsim.measure.traffic import Floats, Integers, Traffic, share, table_of
from dflsim.measure.usage import usage_figures
from dflsim.results.run import FURTHER_TABLES
from dflsim.scenario.schema import Scenario

HISTORY_COLUMNS = ("q_hat", "delivered", "age", "chunk_age", "recent_chunk_aoi")
Figures = dict[str, float]

WATCHED_LINKS = 4
PERCENTILES = (50, 95, 99)
QUANTILES = np.r_[0.001, np.arange(1, 100) / 100, 0.995, 0.998, 0.999]


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


class Recorder:
    def __init__(
        self, scenario: Scenario, simulation: Simulation, layout: Layout, samples: Sequence[int] | None
    ) -> None:
        """`samples` is None where it is not known which nodes have rows."""
        self._simulation = simulation
        self._network, self._with_server = simulation.network, scenario.server is not None
        self._names = np.array(self._network.graph.names, object)
        links, record = len(simulation.links), scenario.record
        framing = scenario.framing(layout)
        trains = np.array(samples or [0] * self._network.node_count, bool) & (not self._with_server)
        followed = stream(scenario.seed, "followed links").permutation(links)[: record.links]
        self._followed, self._thresholds = np.sort(followed), record.aoi_thresholds
        self.traffic = Traffic(links, framing, self._thresholds, np.sort(followed[:WATCHED_LINKS]))
        self._network_ages = NetworkAges(
            self._network.node_count,
            choose_origins(trains, self._network.period, record.aoi_origins, scenario.seed),
        )
        sampling = self._network.node_count, record.influence_chunks, scenario.seed
        self.influence = (
            SparseInfluence(layout, framing, *sampling) if framing.sparse else Influence(layout, *sampling)
        )
        self.choices = self.influence.choices if isinstance(self.influence, SparseInfluence) else None
        self._shares = np.zeros(links)
        self._history: list[tuple[float, list[Floats]]] = []
        self._area = np.zeros(links)

    @property
    def now(self) -> float:
        return self._simulation.timeline.now / SECOND

    def observe_log(self) -> None:
        """Comes before each `observe`, for which it keeps what it needs."""
        log = self._simulation.log
        self._logged = self.traffic.observe(log), table_of(log.aggregations, 3)

    def observe(self, window: Window) -> None:
        self._shares += mixed_shares(window.mixes.terms, len(self._shares))
        self.influence.observe(window, self.now)
        self._network_ages.observe(window, *self._logged)

    def _of_links(self, attribute: str) -> NDArray[np.int64]:
        return np.array([getattr(link, attribute) for link in self._simulation.links], np.int64)

    def _rates(self) -> Floats:
        rates, known = np.full(len(self._shares), np.nan), self._simulation.rates()
        rates[list(known)] = list(known.values())
        return rates

    def _ages(self) -> dict[str, Floats]:
        """Per link, over the run so far."""
        now, traffic = self.now, self.traffic
        return {
            "chunk_aoi": traffic.chunk_age.area(now) / (now or 1),
            "mean_aoi": traffic.message_age.area(now) / (now or 1),
            "peak_aoi": traffic.peak_age,
        }

    def figures(self) -> dict[str, Any]:
        """Totals and averages over the run so far."""
        ages, graph, count = self._ages(), self._network.graph, self._network.node_count
        holders = graph.sources if self._with_server else graph.targets
        by_node = share(np.bincount(holders, ages["chunk_aoi"], count), np.bincount(holders, minlength=count))
        return {
            "time": self.now,
            **({"round": self._simulation.position} if self._with_server else {}),
            "activations": self.traffic.steps,
            **{name: _mean(values) for name, values in ages.items()},
            **({} if self._with_server else {"network_aoi": self._network_ages.mean(self.now)}),
            "chunk_aoi_std": _mean((by_node - _mean(by_node)) ** 2) ** 0.5,
            **usage_figures(self._simulation),
            "bytes_delivered": int(self.traffic.bytes_delivered.sum()),
        }

    def distribution(self, held: Iterable[tuple[Floats, Integers]]) -> tuple[Figures, pd.DataFrame]:
        """The figures and the table of chunks' ages, from the ages of all copies that are `held` now."""
        distribution, copies = self.traffic.distribution.copy(), 0
        for ages, counts in held:
            distribution.add(ages, counts)
            copies += int(counts.sum())
        names = [f"chunk_aoi_p{each}" for each in PERCENTILES]
        names += [f"chunk_aoi_over_{np.format_float_positional(each, trim='-')}" for each in self._thresholds]
        if not (seconds := copies * self.now):
            return dict.fromkeys(names, np.nan), pd.DataFrame(columns=FURTHER_TABLES["ages"])
        values = distribution.quantiles(np.divide(PERCENTILES, 100)).tolist() + distribution.shares_over(
            seconds
        )
        table = pd.DataFrame({"quantile": QUANTILES, "chunk_age": distribution.quantiles(QUANTILES)})
        return dict(zip(names, values, strict=True)), table

    def evaluation(self) -> dict[str, Any]:
        """`figures`, and the links' ages since the previous evaluation. Also samples the followed links."""
        now, traffic, before = self.now, self.traffic, self._history[-1][0] if self._history else 0.0
        area = traffic.chunk_age.area(now)
        recent = (area - self._area) / ((now - before) or 1)
        self._area = area
        delivered = share(traffic.chunks_delivered, traffic.chunks)
        columns = self._rates(), delivered, traffic.message_age.age(now), traffic.chunk_age.age(now), recent
        self._history.append((now, [column[self._followed] for column in columns]))
        low, high = np.percentile(recent, [10, 90]).tolist() if len(recent) else (np.nan, np.nan)
        spread = {
            "recent_chunk_aoi": _mean(recent),
            "recent_chunk_aoi_p10": low,
            "recent_chunk_aoi_p90": high,
        }
        return self.figures() | spread

    def memory(self) -> Tensors:
        """What evaluations have left behind. A replay cannot redo it: sparse ages come from the compute."""
        times = [time for time, _ in self._history]
        arrays = np.array(times), np.array([columns for _, columns in self._history]), self._area
        memory = dict(zip(("times", "history", "area"), map(torch.from_numpy, arrays), strict=True))
        if self.traffic.copies is None and self._thresholds:
            memory["distribution"] = torch.from_numpy(self.traffic.distribution.sums)
        return memory | (self.choices.memory() if self.choices else {})

    def resume(self, memory: Tensors) -> None:
        times, history, self._area = (memory[name].cpu().numpy() for name in ("times", "history", "area"))
        self._history = list(zip(times.tolist(), map(list, history), strict=True))
        if "distribution" in memory:
            self.traffic.distribution.sums = memory["distribution"].cpu().numpy()
        if self.choices:
            self.choices.resume(memory)

    def _ends(self, links: Any) -> dict[str, Any]:
        graph = self._network.graph
        return {"source": self._names[graph.sources[links]], "target": self._names[graph.targets[links]]}

    def links(self, tallies: Floats | None) -> pd.DataFrame:
        """`tallies` are the shares that methods' functions gave the links, if those were run."""
        simulation, network, traffic = self._simulation, self._network, self.traffic
        shares = self._shares if simulation.link_weights == "mixes" else np.full(len(self._shares), np.nan)
        if simulation.link_weights == "tallies" and tallies is not None:
            shares = tallies
        steps = np.array([*(node.step for node in simulation.nodes), simulation.position])
        return pd.DataFrame(
            {
                **self._ends(slice(None)),
                "loss": network.loss,
                "up_share": up_shares(network, self.now),
                "messages": self._of_links("messages"),
                "dropped": self._of_links("dropped"),
                "bytes_sent": self._of_links("bytes_sent"),
                **({"collisions": self._of_links("collisions")} if simulation.radios else {}),
                "delivered": share(traffic.chunks_delivered, traffic.chunks),
                "q_hat": self._rates(),
                **self._ages(),
                "max_aoi": np.maximum(traffic.highest_peak, traffic.message_age.age(self.now)),
                "weight": share(shares, steps[network.graph.targets]),
            }
        )

    def nodes(self) -> dict[str, Floats]:
        """Columns for the table of nodes."""
        ages = {} if self._with_server else {"network_aoi": self._network_ages.by_node(self.now)}
        return ages | coordinates(self._network.graph.positions)

    def sawtooth(self) -> pd.DataFrame:
        """The watched links' ages just after each of their first deliveries."""
        teeth = self.traffic.teeth
        times, newest, chunks = np.reshape([row for rows in teeth.values() for row in rows], (-1, 3)).T
        links = np.repeat(np.array(list(teeth), np.int64), list(map(len, teeth.values())))
        chunk_ages = times - pd.Series(chunks).groupby(links).cumsum().to_numpy()
        return pd.DataFrame(
            {"time": times, **self._ends(links), "age": times - newest, "chunk_age": chunk_ages}
        )

    def link_history(self) -> pd.DataFrame:
        times = [time for time, _ in self._history]
        values = np.concatenate(
            [np.empty((len(HISTORY_COLUMNS), 0)), *[each for _, each in self._history]], axis=1
        )
        return pd.DataFrame(
            {
                "time": np.repeat(times, len(self._followed)),
                **self._ends(np.tile(self._followed, len(times))),
                **dict(zip(HISTORY_COLUMNS, values, strict=True)),
            }
        )
