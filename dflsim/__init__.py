"""A discrete-event simulator for decentralized federated learning over lossy links.

The imports are lazy, because PyTorch takes seconds to load and `dflsim --help` should not pay that.
"""

from dflsim.errors import InputError, ScenarioWarning
from dflsim.version import VERSION as __version__
lazy from dflsim.api import load, run, sweep
lazy from dflsim.core.framing import Section
lazy from dflsim.core.messages import Message
lazy from dflsim.core.node import Node
lazy from dflsim.core.noise import Noise
lazy from dflsim.learning.data import Data
lazy from dflsim.learning.datasets import Dataset
lazy from dflsim.learning.models import Model
lazy from dflsim.learning.partitions import Partition
lazy from dflsim.measure.evaluation import Snapshot
lazy from dflsim.methods import Aggregator, ValueRule, WeightingRule
lazy from dflsim.methods.compression import (
    Codec,
    Compressor,
    Quantizer,
    Sparsifier,
    contraction_factor,
    optimal_alpha,
)
lazy from dflsim.methods.sending import OutLink, Sender, SendPolicy
lazy from dflsim.methods.whole import GossipMethod, Messages, Nodes, Server, ServerMethod
lazy from dflsim.network.channels import Channel, LinkState
lazy from dflsim.network.topologies import Topology
lazy from dflsim.report import plots
lazy from dflsim.report.means import table
lazy from dflsim.results.run import RunResult
lazy from dflsim.results.sweep import SweepResult
lazy from dflsim.scenario.schema import Scenario

__all__ = [
    "Aggregator",
    "Channel",
    "Codec",
    "Compressor",
    "Data",
    "Dataset",
    "GossipMethod",
    "InputError",
    "LinkState",
    "Message",
    "Messages",
    "Model",
    "Node",
    "Nodes",
    "Noise",
    "OutLink",
    "Partition",
    "Quantizer",
    "RunResult",
    "Scenario",
    "ScenarioWarning",
    "Section",
    "SendPolicy",
    "Sender",
    "Server",
    "ServerMethod",
    "Snapshot",
    "Sparsifier",
    "SweepResult",
    "Topology",
    "ValueRule",
    "WeightingRule",
    "__version__",
    "contraction_factor",
    "load",
    "optimal_alpha",
    "plots",
    "run",
    "sweep",
    "table",
]
