"""What whole methods have in common, in gossip and with a server: their state and their local training."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, Self

import torch.nn.functional as F
from pydantic import model_validator
from torch import Tensor

from dflsim.core.framing import Form, Layout
from dflsim.core.functions import Function, State, Tensors
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Version
from dflsim.errors import InputError
from dflsim.methods import own_code
from dflsim.methods.compression.packets import with_statistics
from dflsim.methods.declared import Named, checked
from dflsim.methods.protocol import Aggregator
from dflsim.methods.whole.vectors import Vectors

DECLARATIONS = ("keeps", "sends", "uploads", "server_keeps")
HOOKS = (
    "lengths",
    "start",
    "correction",
    "send",
    "header",
    "weigh",
    "combine",
    "upload",
    "weight",
    "descent",
)
OTHER_HOOKS = ("publish", "receive", "aggregate", "combine_wave")
"""Those of agents and of value rules."""
FACTS = ("lr", "step", "progress", "samples", "in_degree", "out_degree", "fan_out")
_facts_of = attrgetter(*FACTS)


@dataclass
class Nodes:
    """A wave of nodes. Each tensor has a row for each node, and the numbers are columns."""

    lr: Tensor
    step: Tensor
    """Counts the node's steps from 1."""
    progress: Tensor
    """Share of the run that has passed."""
    samples: Tensor
    in_degree: Tensor
    out_degree: Tensor
    fan_out: Tensor
    """How many links get this step's message. Under a sending policy, it may be under `out_degree`."""
    noise: Noise
    before: Tensor
    """The parameters from before this step's local training."""
    after: Tensor = field(init=False)
    """Those from after it. `start` and `correction` come too early to see them."""
    sent: Tensors = field(init=False)
    """In `combine`, what `send` returned."""
    server: Tensors = field(init=False)
    """With a server, the vectors that it `broadcasts`."""

    def last_row(self) -> Nodes:
        alone = copy(self)
        vars(alone).update({name: own_code.last_row(each) for name, each in vars(self).items()})
        return alone


class WholeMethod(Aggregator):
    """Its hooks get `state`, a dict with a tensor for each name in `keeps`, which they may change.

    They run later and on any thread, so they must change nothing else, and keep none of their arguments.
    """

    keeps: ClassVar[tuple[str, ...]] = ()
    """The vectors that each node keeps. They start at zero, and are checkpointed."""

    @model_validator(mode="after")
    def _hooks_are_named_rightly(self) -> Self:
        own_code.refuse_misnamed_hooks(type(self), [*HOOKS, *OTHER_HOOKS])
        return self

    def lengths(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The length of each named vector that is not as long as the parameters, which have these shapes."""
        return {}

    def stores(self, layout: Layout) -> tuple[float, float]:
        return sum(lengths_of(self, "keeps", layout).values()) / layout.length, 0

    def start(self, state: Tensors, nodes: Nodes) -> Tensor:
        """The parameters that local training starts from."""
        return nodes.before

    def correction(self, state: Tensors, nodes: Nodes) -> Tensor:
        """What is added to each gradient of the local training."""
        return nodes.before * 0


def lengths_of(method: WholeMethod, declared_in: str, layout: Layout) -> dict[str, int]:
    """Of the vectors that one of the method's attributes names."""
    names, lengths = getattr(method, declared_in), method.lengths(layout.shapes)
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise InputError(f'aggregator: `{declared_in}` must be a tuple of names, such as ("model",)')
    if not isinstance(lengths, dict) or not all(type(each) is int and each > 0 for each in lengths.values()):
        raise InputError("aggregator: lengths() must return a dict of whole numbers above 0")
    for name in lengths.keys() - {name for each in DECLARATIONS for name in getattr(method, each, ())}:
        raise InputError(f"aggregator: lengths() has '{name}', which is not the name of any vector")
    return {name: lengths.get(name, layout.parameters) for name in names}


def vectors_of(method: WholeMethod, declared_in: str, layout: Layout) -> Vectors:
    if not (lengths := lengths_of(method, declared_in, layout)):
        raise InputError(f"aggregator: `{declared_in}` must name at least one vector")
    return Vectors(lengths, layout, declared_in)


class DeclaredState:
    """A method's state. Its names are set apart from those of feedback and compressors."""

    def __init__(self, method: WholeMethod, declared_in: str, layout: Layout) -> None:
        self._declared_in, lengths = declared_in, lengths_of(method, declared_in, layout)
        self._names = list(lengths)
        self.states = [State(self.stored_as(name), length) for name, length in lengths.items()]

    @staticmethod
    def stored_as(name: str) -> str:
        return f"method's {name}"

    def call(self, hook: Callable[..., Any], state: Tensors, who: Any, *more: Any) -> tuple[Tensors, Any]:
        """The state that the hook has replaced, and what it returns. `who` is `Nodes` or `Server`."""
        own = Named(self._declared_in, {name: state[self.stored_as(name)] for name in self._names})
        result = own_code.call("aggregator", hook, own, who, *more, also_alone=own_code.is_due(who.noise))
        return {self.stored_as(name): value for name, value in own.replaced().items()}, result


class Hooks:
    """Makes functions of a method's hooks, and runs the local training that they ask for."""

    def __init__(self, method: WholeMethod, layout: Layout, broadcasts: Sequence[str] = ()) -> None:
        self.method, self.layout, self._broadcasts = method, layout, broadcasts
        self.kept = DeclaredState(method, "keeps", layout)
        self._starting, self._correcting = (
            None
            if getattr(type(method), name) is getattr(WholeMethod, name)
            else self.function(name, run, layout.dense.form)
            for name, run in (("start", self._start), ("correction", self._correction))
        )
        self.broadcast: list[Version] = []
        """What the server sends with its model this round."""

    def function(
        self, name: str, run: Callable[..., Any], output: Form, more: Sequence[State] = ()
    ) -> Function:
        """`run` is given the state, `Nodes`, the whole models, and any further arguments."""
        return Function(name, partial(self._run, run), [output], [*self.kept.states, *more])

    def apply(self, function: Function, node: Node, model: Version, *arguments: Any) -> Version:
        facts = _facts_of(node)
        noise = node.noise(f"method's {function.name}")
        return node.program.apply(function, node.index, noise, model, *facts, *self.broadcast, *arguments)[0]

    def _run(
        self, run: Callable[..., Any], state: Tensors, noise: Noise, models: Tensor, *arguments: Any
    ) -> tuple[Tensors, list[Any]]:
        rest = iter(arguments)
        facts = dict(zip(FACTS, rest, strict=False))
        nodes = Nodes(**facts, noise=noise, before=models[:, : self.layout.parameters])
        nodes.server = Named("broadcasts", dict(zip(self._broadcasts, rest, strict=False)))
        changed, output = run(state, nodes, models, *rest)
        return changed, [output]

    def train(self, node: Node, model: Version) -> Version:
        start = model if self._starting is None else self.apply(self._starting, node, model)
        if self._correcting is None or not node.samples:
            return node.train(start)
        return node.train_corrected(start, self.apply(self._correcting, node, model))[0]

    def _start(self, state: Tensors, nodes: Nodes, models: Tensor) -> tuple[Tensors, Tensor]:
        changed, start = self.kept.call(self.method.start, state, nodes)
        start = checked(start, nodes.before.shape, "aggregator: what start() returns")
        return changed, with_statistics(start, models, self.layout.parameters)

    def _correction(self, state: Tensors, nodes: Nodes, _: Tensor) -> tuple[Tensors, Tensor]:
        changed, correction = self.kept.call(self.method.correction, state, nodes)
        correction = checked(correction, nodes.before.shape, "aggregator: what correction() returns")
        return changed, F.pad(correction, (0, self.layout.statistics))
