"""The scenario: everything that decides a run's result."""

from typing import Literal

from pydantic import Field

from dflsim.aggregators import Aggregator
from dflsim.attacks import Attack
from dflsim.components import Settings
from dflsim.compression import Compressor
from dflsim.learning.models import Model
from dflsim.learning.settings import DataSettings
from dflsim.learning.training import TrainSettings
from dflsim.network.channels import Channel
from dflsim.network.settings import LinkSettings, NodeSettings
from dflsim.network.topologies import Topology
from dflsim.quantities import MAX_SECONDS


class ServerSettings(Settings):
    """Rounds with a server, in place of `topology` and `duration`."""

    clients: int = Field(100, ge=1)
    """Number of clients."""
    participation: float = Field(0.1, gt=0, le=1)
    """Share of the clients that is sampled each round; at least one is."""
    rounds: int = Field(200, ge=1)
    """Number of rounds."""
    lr: float = Field(1.0, ge=0)
    """The server's step size."""


class EvalSettings(Settings):
    """When and on what the models are scored. A run also evaluates at its start and its end."""

    every: float | None = Field(None, ge=1e-9)
    """Virtual seconds between evaluations, or rounds with a server. Default: a tenth of the run."""
    samples: int | None = Field(None, ge=1)
    """Use only the first so many test rows."""
    target: float | None = Field(None, gt=0, le=1)
    """Report the time, rounds and bytes at the first evaluation that reaches this accuracy."""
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
    trace: bool = False
    """Write trace.parquet: a row for each message in each aggregation."""
    models: bool = False
    """Write every node's final model to models.safetensors."""


class ComputeSettings(Settings):
    """How training is executed. Results agree to float tolerance across these."""

    batched: bool | None = None
    """Train many nodes as one batch. Default: always on CUDA, and for small models on a CPU."""
    cuda_graphs: bool = False
    """Replay gradients as CUDA graphs."""


class Scenario(Settings):
    """A run's settings."""

    seed: int = Field(0, ge=0)
    """Keys every random stream."""
    duration: float | None = Field(None, ge=1e-9, le=MAX_SECONDS)
    """Virtual seconds of gossip. Default: 100."""
    topology: Topology | None = None
    """Who sends to whom. Default: erdos_renyi."""
    server: ServerSettings | None = None
    channel: Channel = Field(default="bernoulli")
    link: LinkSettings = Field(default={})
    nodes: NodeSettings = Field(default={})
    data: DataSettings = Field(default={})
    model: Model = Field(default="mlp")
    train: TrainSettings = Field(default={})
    aggregator: Aggregator = Field(default="dflaa")
    compression: Compressor = Field(default="none")
    attack: Attack = Field(default="none")
    eval: EvalSettings = Field(default={})
    record: RecordSettings = Field(default={})
    compute: ComputeSettings = Field(default={})
