"""Topologies that come from elsewhere: a file, the scenario itself, or a networkx generator."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Self

import networkx as nx
import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from dflsim.components import InputFile, Settings
from dflsim.config.tables import Meanings
from dflsim.core.streams import integer_seed
from dflsim.errors import InputError, suggestion
from dflsim.network.files import Format, read_graph
from dflsim.network.files.links import graph_of_links
from dflsim.network.files.parsers import format_by_extension
from dflsim.network.files.structured import graph_of_networkx
from dflsim.network.graph import UNSTATED, Graph
from dflsim.network.topologies.base import DEFAULT_NODES, Topology

MAX_GENERATOR_N = 10_000
_N_IS_AN_ORDER = {
    "binomial_tree": 16,
    "dorogovtsev_goltsev_mendes_graph": 10,
    "hypercube_graph": 13,
    "mycielski_graph": 11,
    "sudoku_graph": 7,
}
"""Generators whose size explodes with `n`, each with the largest `n` that is taken."""


class FromFile(Topology, kind="file"):
    """A table of links or positions, a matrix, a delivery trace, or a file in a graph format."""

    path: InputFile
    """The file, gzipped or not."""
    format: Format | None = None
    """The file's format. Default: what its extension, or a table's header, says."""
    directed: bool = True
    """With false, each link that has no reverse link gets one with the same values."""
    range: float | None = Field(None, gt=0)
    """For a position list: the radio range, in the unit of the positions."""
    columns: Meanings = Field(default={})
    """What columns mean, such as {rtt: latency (ms), rssi: ignore}. Unnamed values are called weight."""

    @model_validator(mode="after")
    def _file_has_the_nodes(self) -> Self:
        if self.nodes is not None:
            self._check_nodes(self.size()[0], self.path.name)
        return self

    def build(self, seed: int) -> Graph:
        form = self.format or ("positions" if self.range and not format_by_extension(self.path) else None)
        directed = self.directed if "directed" in self.model_fields_set else None
        graph = read_graph(self.path, form, self.columns, directed)
        places_only = graph.positions is not None and not len(graph.sources)
        if self.range and not places_only:
            raise InputError(f"{self.path}: topology.range is for position lists, and this file is not one")
        if places_only and not self.range:
            raise InputError(
                f"{self.path}: a position list needs topology.range, the distance that a radio reaches "
                "(contacts, t i j, need `topology: {kind: contacts}`)"
            )
        return graph.within_range(self.range) if self.range else graph


def _as_written(name: Any) -> Any:
    """YAML reads the names 1.1 and 1.10 as one number."""
    return getattr(name, "spelling", name)


NodeName = Annotated[str, BeforeValidator(_as_written)]


class InlineLink(Settings):
    """One directed link, written as a mapping or as [source, target]."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: NodeName
    """The sender's name."""
    target: NodeName
    """The receiver's name."""
    loss: float | None = Field(None, ge=0, le=1)
    """Share of chunks lost."""
    latency: float | None = Field(None, ge=0)
    """Seconds."""
    bandwidth: float | None = Field(None, gt=0)
    """Bits per second."""

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, link: Any) -> Any:
        if not isinstance(link, list | tuple):
            return link
        if len(link) != 2:
            raise ValueError(
                "expected [source, target], or a mapping such as {source: a, target: b, loss: 0.1}"
            )
        return {"source": link[0], "target": link[1]}


class Inline(Topology, kind="inline"):
    """A graph written out in the scenario. In Python, a networkx graph given as the topology becomes one."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    links: list[InlineLink] = Field(default=[])
    """The links, each [source, target] or a mapping that adds loss, latency or bandwidth."""
    names: list[NodeName] = Field(default=[])
    """Every node's name. Default: those in the links."""
    positions: list[Annotated[list[float], Field(min_length=2, max_length=3)]] | None = None
    """Coordinates in metres for each of `names`."""
    directed: bool = True
    """With false, each link that has no reverse link gets one with the same values."""
    columns: Meanings = Field(default={})
    """Where `links` is a networkx graph: what its unclear attributes mean, such as {weight: delivery}."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out_networkx(cls, settings: Any) -> Any:
        if not (isinstance(settings, dict) and isinstance(settings.get("links"), nx.Graph)):
            return settings
        meanings: Meanings = TypeAdapter(Meanings).validate_python(settings.get("columns", {}))
        graph = graph_of_networkx(settings["links"], "the networkx graph", meanings)
        links = [
            {
                "source": source,
                "target": target,
                **{key: data[key] for key in data if data[key] != UNSTATED[key]},
            }
            for source, target, data in graph.to_networkx().edges(data=True)
        ]
        positions = None if graph.positions is None else graph.positions.tolist()
        return {**settings, "names": graph.names, "links": links, "positions": positions}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        named = set(self.names)
        if len(named) < len(self.names):
            raise ValueError("names has a name twice")
        for end in (end for link in self.links for end in (link.source, link.target)):
            if named and end not in named:
                raise ValueError(f"a link names '{end}', which is not in names; {suggestion(end, named)}")
        if self.positions is not None and (len(self.positions), len({*map(len, self.positions)})) != (
            len(named),
            1,
        ):
            raise ValueError("positions needs one [x, y] for each of names, or one [x, y, z] for each")
        self._check_nodes(self.size()[0], "the inline graph")
        return self

    def build(self, seed: int) -> Graph:
        keys, labels = list(InlineLink.model_fields), [f"link {at + 1}" for at in range(len(self.links))]
        rows = [["" if value is None else str(value) for _, value in link] for link in self.links]
        cells = pd.DataFrame(rows, labels, keys, dtype=object)
        graph = graph_of_links("topology.links", cells, {}, self.names, two_way=not self.directed)
        return graph if self.positions is None else graph.at(self.names, self.positions)


class FromNetworkx(Topology, kind="networkx"):
    """Any of networkx's graph generators. Random ones are seeded from the run's seed."""

    generator: str = "cycle_graph"
    """The function's name, such as barbell_graph."""
    args: dict[str, Any] = Field(default={})
    """Its arguments by name. `nodes` is passed as `n` where `n` is the node count and is not given here."""
    columns: Meanings = Field(default={})
    """What unclear link attributes mean, such as {weight: ignore}."""

    @model_validator(mode="after")
    def _generator_accepts_the_arguments(self) -> Self:
        self.build(0)
        return self

    def _function(self) -> Callable[..., Any]:
        functions = {name: value for name, value in vars(nx.generators).items() if callable(value)}
        if self.generator not in functions:
            raise InputError(
                f"networkx has no generator '{self.generator}'; {suggestion(self.generator, functions)}"
            )
        return functions[self.generator]

    def _arguments(self, seed: int) -> dict[str, Any]:
        parameters = inspect.signature(self._function()).parameters
        arguments = dict(self.args)
        for name in arguments.keys() - parameters.keys():
            raise InputError(f"{self.generator} takes no '{name}'; {suggestion(name, parameters)}")
        if "n" in parameters and "m" not in list(parameters)[:1] and self.generator not in _N_IS_AN_ORDER:
            arguments.setdefault("n", self.nodes or DEFAULT_NODES)
        limit = _N_IS_AN_ORDER.get(self.generator, MAX_GENERATOR_N)
        if isinstance(arguments.get("n"), int) and arguments["n"] > limit:
            raise InputError(f"{self.generator} is limited to n = {limit}; save a larger graph to a file")
        if "seed" in parameters and arguments.get("seed") is None:
            arguments["seed"] = integer_seed(seed, "topology")
        return arguments

    def build(self, seed: int) -> Graph:
        arguments = self._arguments(seed)
        try:
            made = self._function()(**arguments)
        except (
            nx.NetworkXException,
            TypeError,
            ValueError,
            AttributeError,
            LookupError,
            ArithmeticError,
        ) as error:
            raise InputError(f"networkx's {self.generator} refuses {self.args}: {error}") from None
        if not isinstance(made, nx.Graph):
            raise InputError(f"networkx's {self.generator} does not return one graph")
        self._check_nodes(len(made), f"this {self.generator}")
        return graph_of_networkx(made, self.generator, self.columns)
