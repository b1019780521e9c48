"""The scenario: everything that decides a run's result."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from dflsim.components import Settings, plugin_of
from dflsim.config.quantities import MAX_SECONDS
from dflsim.core.framing import Framing, Layout
from dflsim.learning.metrics import Metrics
from dflsim.learning.models import Model
from dflsim.learning.settings import DataSettings
from dflsim.learning.training import TrainSettings
from dflsim.methods import Aggregator
from dflsim.methods.attacks import Attack
from dflsim.methods.compression import Codec, Compressor
from dflsim.methods.compression.feedback import NoFeedback, PartialStepAhead
from dflsim.methods.protocol import Audience
from dflsim.methods.sending import SendPolicy
from dflsim.network.channels import Channel, Replay
from dflsim.network.media import Medium, Slotted
from dflsim.network.settings import DEFAULT_QUEUE, LinkSettings, NodeSettings
from dflsim.network.topologies import Topology
from dflsim.network.topologies.changing import Changing
from dflsim.scenario.clients import with_natural_size
from dflsim.scenario.longer import obstacles


class ServerSettings(Settings):
    """Rounds with a server, in place of `topology` and `duration`."""

    clients: int = Field(100, ge=1)
    """Number of clients. Data that come divided among clients set the default."""
    participation: float = Field(0.1, gt=0, le=1)
    """Share of the clients that is sampled each round; at least one is."""
    rounds: int = Field(200, ge=1)
    """Number of rounds."""
    lr: float = Field(1.0, ge=0)
    """The server's step size."""

    @property
    def sample(self) -> int:
        return max(1, int(self.participation * self.clients + 0.5))


class EvalSettings(Settings):
    """When and on what the models are scored. A run also evaluates at its start and its end."""

    every: float | None = Field(None, ge=1e-9)
    """Virtual seconds between evaluations, or rounds with a server. Default: a tenth of the run."""
    samples: int | None = Field(None, ge=1)
    """Use only the first so many test rows."""
    target: float | None = Field(None, gt=0, le=1)
    """Report the time, rounds and bytes at the first evaluation that reaches this accuracy."""
    metrics: Metrics = Field([])
    """Further scores: f1, perplexity, or my_file.py:score, a function of (outputs, targets) over all rows."""
    mismatch: bool = False
    """Measure error feedback's gradient mismatch."""


class RecordSettings(Settings):
    """What is kept beyond the standard tables."""

    influence_chunks: int = Field(16, ge=0)
    """Chunks sampled to compute influence; 0 turns it off."""
    bias_against: Literal["equal", "data"] = "equal"
    """Whether bias is the distance from equal shares or from shares of the data."""
    links: int = Field(200, ge=0)
    """Links that are followed over time; a sample where the graph has more."""
    aoi_thresholds: list[Annotated[float, Field(ge=0, le=MAX_SECONDS)]] = Field([], max_length=20)
    """Ages in seconds. For each, such as 1.5, `chunk_aoi_over_1.5` is the share of time spent above it."""
    aoi_origins: int | None = Field(None, ge=0)
    """Nodes whose steps are followed for `network_aoi`; 0 turns it off. Default: all of up to 64 nodes,
    and fewer of more, down to 16."""
    nodes: int = Field(200, ge=0)
    """Nodes whose scores are followed over time; a sample where there are more."""
    trace: bool = False
    """Write trace.parquet: a row for each message in each aggregation."""
    models: bool = False
    """Write every node's final model to models.safetensors."""
    state: bool = False
    """Keep the final checkpoint, so that a longer duration or more rounds can go on from it."""


class ComputeSettings(Settings):
    """How training is executed."""

    batched: bool | None = None
    """Train many nodes as one batch. Default: for models without convolutions, on a CPU if small."""
    cuda_graphs: bool = True
    """Replay each wave's local training as a CUDA graph, once that has agreed with the plain call."""
    precision: Literal["float32", "tf32"] = "float32"
    """With tf32, a GPU's matrix products and convolutions keep 10 bits of each input: faster, less exact."""


class Scenario(Settings):
    """A run's settings."""

    seed: int = Field(0, ge=0)
    """Keys every random stream."""
    duration: float | None = Field(None, ge=1e-9, le=MAX_SECONDS)
    """Virtual seconds of gossip. Default: 100."""
    topology: Topology | None = None
    """Who sends to whom. Default: erdos_renyi."""
    ties: Literal["in_order", "together"] = "in_order"
    """Steps at one instant run in node order, or all send before any aggregates."""
    send: SendPolicy = Field("all", validate_default=True)
    """Which out-links get the message of a step."""
    medium: Medium = Field("links", validate_default=True)
    """Whether links are private, or share the air."""
    server: ServerSettings | None = None
    """Rounds with a server, in place of gossip."""
    channel: Channel = Field("bernoulli", validate_default=True)
    """Which chunks are lost."""
    link: LinkSettings = Field({}, validate_default=True)
    """Latency, bandwidth, queues and retransmission."""
    nodes: NodeSettings = Field({}, validate_default=True)
    """Periods, clocks and churn."""
    data: DataSettings = Field({}, validate_default=True)
    """The data set and its partition."""
    model: Model = Field("mlp", validate_default=True)
    """What every node trains. For the quadratic data set, the default is vector."""
    train: TrainSettings = Field({}, validate_default=True)
    """Local training."""
    aggregator: Aggregator = Field("dflaa", validate_default=True)
    """How models are combined. With a server, the default is fedavg."""
    compression: Compressor = Field("none", validate_default=True)
    """How outgoing updates are compressed."""
    attack: Attack = Field("none", validate_default=True)
    """Byzantine nodes."""
    eval: EvalSettings = Field({}, validate_default=True)
    """Evaluation."""
    record: RecordSettings = Field({}, validate_default=True)
    """Further records."""
    compute: ComputeSettings = Field({}, validate_default=True)
    """How training is executed."""

    @property
    def has_outages(self) -> bool:
        return self.nodes.churn.kind != "none" or self.link.flap is not None or self.has_contacts

    @property
    def has_contacts(self) -> bool:
        return isinstance(self.topology, Changing)

    @property
    def queue_length(self) -> int | None:
        """Messages that may wait at a busy link; None keeps the newest only."""
        if self.link.queue == "auto" and self.aggregator.needs_every_message:
            return DEFAULT_QUEUE
        return self.link.queue if isinstance(self.link.queue, int) else None

    def framing(self, layout: Layout) -> Framing:
        framing = self.aggregator.framing(self.compression, layout, self.server is not None)
        extra = self.aggregator.extra_bytes(framing, self.topology) if self.topology else 0
        return framing.carrying(extra) if extra else framing

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_depend(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if given.get("server") is not None:
            given["aggregator"] = _with_kind(given.get("aggregator", {}), "fedavg")
        else:
            given |= {key: GOSSIP_DEFAULTS[key] for key in GOSSIP_DEFAULTS if given.get(key) is None}
        if (
            isinstance(kind := _entry(_entry(given.get("data"), "dataset"), "kind"), str)
            and kind == "quadratic"
        ):
            given["model"] = _with_kind(given.get("model", {}), "vector")
        return given

    @model_validator(mode="wrap")
    @classmethod
    def _a_node_for_each_client(cls, given: Any, validate: Any) -> Any:
        sized, derived = with_natural_size(given) if isinstance(given, dict) else (given, None)
        scenario = validate(sized)
        if derived:
            # It stays unset, so that it is worked out again after an override.
            getattr(scenario, derived[0]).model_fields_set.discard(derived[1])
        return scenario

    @field_validator("channel")
    @classmethod
    def _trace_of_the_topology(cls, channel: Channel, info: ValidationInfo) -> Channel:
        if not isinstance(channel, Replay) or channel.path is not None or "topology" not in info.data:
            return channel
        if (path := getattr(info.data["topology"], "path", None)) is None:
            raise ValueError("replay needs the `path` of a trace, since the topology is not a file")
        return channel.with_defaults(
            path=path, columns=channel.columns or getattr(info.data["topology"], "columns", {})
        )

    @field_validator("compression")
    @classmethod
    def _default_feedback(cls, compressor: Compressor, info: ValidationInfo) -> Compressor:
        aggregator, feedback = info.data.get("aggregator"), compressor.feedback
        if aggregator is None:
            return compressor
        if compressor.kind == "none":
            return compressor.with_defaults(feedback=None)
        if feedback is None:
            return compressor.with_defaults(
                feedback=PartialStepAhead() if aggregator.takes_feedback else NoFeedback()
            )
        if feedback.remembers and not aggregator.takes_feedback:
            raise ValueError(
                f"{aggregator.kind} has its own memory of what compression leaves out; set feedback to none"
            )
        return compressor

    @model_validator(mode="after")
    def _method_has_a_meaning(self) -> Self:
        aggregator, with_server = self.aggregator, self.server is not None
        if not aggregator.works(with_server):
            need = f"is for gossip; with a server use one of {', '.join(Aggregator.kinds_for_a_server())}"
            raise ValueError(
                f"aggregator {aggregator.kind} {need if with_server else 'needs a `server` section'}"
            )
        reason = aggregator.objection(self.compression, with_server)
        if not reason and isinstance(self.compression, Codec) and not aggregator.takes_codecs:
            reason = "it has no place for a compressor's own state"
        if reason:
            raise ValueError(
                f"aggregator {aggregator.kind} cannot take compression {self.compression.kind}: {reason}"
            )
        if aggregator.needs_every_message and self.link.queue == "newest":
            raise ValueError(
                f"aggregator {aggregator.kind} must deliver each message; give link.queue a length"
            )
        return self

    @model_validator(mode="after")
    def _method_suits_its_audience(self) -> Self:
        chooses, moves = self.send.kind != "all", self.has_contacts
        varies, shared = self.send.picks_links or moves, self.medium.shared
        audience = Audience(skips=chooses or moves, varies=varies, shared=shared, changes=moves)
        if self.server is None and (reason := self.aggregator.objection_to_audience(audience)):
            causes = {
                f"send {self.send.kind}": chooses,
                "links that come and go": moves,
                f"medium {self.medium.kind}": shared,
            }
            named = " with ".join(cause for cause, applies in causes.items() if applies)
            raise ValueError(f"aggregator {self.aggregator.kind} cannot take {named}: {reason}")
        return self

    @model_validator(mode="after")
    def _medium_makes_sense(self) -> Self:
        if plugin_of(self.medium):
            raise ValueError(f"medium takes no plug-in; choose one of {', '.join(Medium.kinds)}")
        if self.medium.shared and self.server is not None:
            raise ValueError(
                f"medium {self.medium.kind} is for gossip: with a server, each uplink is private"
            )
        if isinstance(self.medium, Slotted) and self.link.bandwidth is not None:
            raise ValueError(
                f"medium {self.medium.kind} has one bandwidth for all; move link.bandwidth to medium"
            )
        return self

    @model_validator(mode="after")
    def _can_be_continued(self) -> Self:
        for obstacle in obstacles(self) if self.record.state else ():
            raise ValueError(f"record.state: this run could not be continued for longer: {obstacle}")
        return self

    @model_validator(mode="after")
    def _rounds_make_sense(self) -> Self:
        if self.server is None:
            return self
        if self.topology is not None or self.duration is not None:
            raise ValueError("server replaces topology and duration; remove them, or set them to null")
        if self.send.kind != "all":
            raise ValueError("send is for gossip: with a server, server.participation says who sends")
        if self.model.init == "independent":
            raise ValueError("model.init: with a server, all clients start from the server's model")
        if self.attack.omniscient:
            raise ValueError(
                f"attack {self.attack.kind} is for gossip: with a server, all honest models are the server's"
            )
        if self.eval.every is not None and self.eval.every % 1:
            raise ValueError(f"eval.every counts whole rounds with a server, not {self.eval.every:g}")
        return self


GOSSIP_DEFAULTS = {"duration": 100.0, "topology": "erdos_renyi"}


def _with_kind(component: Any, kind: str) -> Any:
    return {"kind": kind, **component} if isinstance(component, dict) else component


def _entry(section: Any, key: str) -> Any:
    """A key of a section that is a mapping or an object. A bare name stands for itself."""
    return section.get(key) if isinstance(section, dict) else getattr(section, key, section)
