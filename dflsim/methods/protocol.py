"""What the engine asks of a method: agents in gossip, a coordinator with a server."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dflsim.components import Component, plugin_of
from dflsim.core.framing import Framing, Layout
from dflsim.core.functions import Scope
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Program, Version
from dflsim.methods.compression import Compressor, Feedback
from dflsim.methods.compression.feedback import NoFeedback
from dflsim.methods.inbox import Inbox
from dflsim.network.graph import Graph
from dflsim.network.topologies import Topology

SERVER = 0
"""The owner of the server's state, in the scope "server"."""

LinkWeights = Literal["mixes", "tallies", "unknown"]
"""Where the links' `weight` can be read from."""


@dataclass(frozen=True)
class Setup:
    """What a method is given before the run starts."""

    program: Program
    graph: Graph
    delivery: NDArray[np.float64]
    nodes: list[Node]
    initial: list[Version]
    compressor: Compressor
    framing: Framing
    """Of the method's messages."""
    local_steps: float
    """Minibatches in a local training, as a mean over the nodes that have rows."""
    server_lr: float
    has_outages: bool
    """Whether agents may be told to `forget` a link."""

    @property
    def feedback(self) -> Feedback:
        return self.compressor.feedback or NoFeedback()


class Agent:
    """One node's part in gossip. At each step the engine calls `publish`, sends, and calls `aggregate`."""

    link_weights: ClassVar[LinkWeights] = "mixes"

    def __init__(self, node: Node, model: Version, inbox: Inbox) -> None:
        self.node, self.program, self.inbox = node, node.program, inbox
        self.model = model
        """As of the last aggregation."""

    def publish(self) -> Payload:
        """Finishes the local training, and returns what goes to the node's `receivers`."""
        raise NotImplementedError

    def aggregate(self) -> None:
        raise NotImplementedError

    def receive(self, message: Message) -> None:
        self.inbox.offer(message)

    def forget(self, link: int) -> None:
        """The link or its sender has gone down."""
        self.inbox.forget(link)

    def missed(self, link: int, payload: Payload) -> None:
        """Nothing of this payload will arrive. For freeing memory only: a real node would not know."""


class Coordinator:
    """The server and its clients' part in rounds."""

    link_weights: LinkWeights = "unknown"

    def __init__(self, setup: Setup) -> None:
        self.setup, self.program, self.model = setup, setup.program, setup.initial[0]

    def upload(self, client: Node) -> list[Payload]:
        """Trains the client, and returns what it sends."""
        raise NotImplementedError

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> Any:
        """Ends a round in which `participants` trained at rate `lr`. May return weights for the trace."""
        raise NotImplementedError

    def evaluated(self) -> Version:
        return self.model


@dataclass(frozen=True)
class Probe:
    """What a method may look at for figures of its own."""

    agents: Sequence[Agent]
    in_flight: Callable[[], Sequence[Payload]]
    """A payload comes once for each link on which it is waiting or under way."""
    states: Mapping[tuple[Scope, str], Tensor]
    """Each declared state that has been used, with a row for each owner. Empty if nothing is trained."""
    node_count: int


@dataclass(frozen=True)
class Audience:
    """Who gets a node's messages, under the scenario's policy, medium and contacts."""

    skips: bool
    """Whether a step may send nothing."""
    varies: bool
    """Whether a message may go on some out-links and not on others."""
    shared: bool
    """Whether one transmission serves all receivers, so that they cannot be sent different things."""
    changes: bool
    """Whether neighbours come and go, so that a node's degrees change."""


class Aggregator(Component, family="aggregator"):
    """How nodes combine their models."""

    default_kind = "dflaa"
    needs_every_message: ClassVar[bool] = False
    """Whether a busy link must queue messages, since a newer one does not make up for an older."""
    takes_feedback: ClassVar[bool] = True
    """False for methods with their own memory of what compression left out."""
    takes_codecs: ClassVar[bool] = False
    """Whether it compresses through a `Coder`, which has a place for a compressor's state."""
    models_per_link: ClassVar[int] = 0
    models_per_link_under_outages: ClassVar[int] = 0
    models_per_node: ClassVar[int] = 0
    """What the method stores, for the estimate of memory."""

    def agents(self, setup: Setup) -> Sequence[Agent]:
        raise NotImplementedError

    def coordinator(self, setup: Setup) -> Coordinator:
        raise NotImplementedError

    def framing(self, compressor: Compressor, layout: Layout, with_server: bool) -> Framing:
        """How its messages are cut into chunks."""
        return compressor.framing(layout)

    def extra_bytes(self, framing: Framing, topology: Topology) -> int:
        """What a message in gossip pays for a header that grows with the network."""
        return 0

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        """Why the method has no meaning with this compressor, if it has none."""
        return None if compressor.kind == "none" else "it exchanges whole models"

    def objection_to_audience(self, audience: Audience) -> str | None:
        """Why the method has no meaning in gossip with these receivers, if it has none."""
        if self.needs_every_message and (audience.skips or audience.varies):
            return "every neighbour must get the message of every step"
        return None

    def stores(self, layout: Layout) -> tuple[float, float]:
        """The models' worth that it keeps for each node, and the messages that it keeps for each link."""
        return self.models_per_node, self.models_per_link

    @property
    def may_read_samples(self) -> bool:
        """Whether its weights in gossip may depend on how many rows the nodes have."""
        return plugin_of(self) is not None

    @classmethod
    def works(cls, with_server: bool) -> bool:
        entry = "coordinator" if with_server else "agents"
        return getattr(cls, entry) is not getattr(Aggregator, entry)

    @classmethod
    def kinds_for_a_server(cls) -> list[str]:
        return [kind for kind, each in cls.kinds.items() if issubclass(each, cls) and each.works(True)]

    def review(self, graph: Graph, delivery: NDArray[np.float64], chunks: int) -> list[str]:
        """Warnings about gossip over this network. Raises InputError if the method cannot run on it."""
        return []

    def measure(self, probe: Probe) -> dict[str, float]:
        """Figures for metrics.csv."""
        return {}
