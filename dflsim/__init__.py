"""A discrete-event simulator for decentralized federated learning over lossy links."""

import importlib
from typing import TYPE_CHECKING, Any

from dflsim.errors import InputError, ScenarioWarning
from dflsim.version import VERSION as __version__

if TYPE_CHECKING:
    from dflsim.api import load, run, sweep
    from dflsim.core.framing import Section
    from dflsim.core.messages import Message
    from dflsim.core.node import Node
    from dflsim.core.noise import Noise
    from dflsim.learning.data import Data
    from dflsim.learning.datasets import Dataset
    from dflsim.learning.models import Model
    from dflsim.learning.partitions import Partition
    from dflsim.measure.evaluation import Snapshot
    from dflsim.methods import Aggregator, ValueRule, WeightingRule
    from dflsim.methods.compression import (
        Codec,
        Compressor,
        Quantizer,
        Sparsifier,
        contraction_factor,
        optimal_alpha,
    )
    from dflsim.methods.sending import OutLink, Sender, SendPolicy
    from dflsim.methods.whole import GossipMethod, Messages, Nodes, Server, ServerMethod
    from dflsim.network.channels import Channel, LinkState
    from dflsim.network.topologies import Topology
    from dflsim.report import plots
    from dflsim.report.means import table
    from dflsim.results.run import RunResult
    from dflsim.results.sweep import SweepResult
    from dflsim.scenario.schema import Scenario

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

# Importing PyTorch takes seconds, which `dflsim --help` should not pay.
_HOMES = {
    "methods": ("Aggregator", "ValueRule", "WeightingRule"),
    "methods.whole": ("GossipMethod", "Messages", "Nodes", "Server", "ServerMethod"),
    "methods.compression.codec": ("Codec",),
    "core.framing": ("Section",),
    "core.noise": ("Noise",),
    "api": ("load", "run", "sweep"),
    "methods.compression": ("Compressor", "Quantizer", "Sparsifier", "contraction_factor", "optimal_alpha"),
    "methods.sending": ("OutLink", "SendPolicy", "Sender"),
    "learning.data": ("Data",),
    "learning.datasets": ("Dataset",),
    "learning.models": ("Model",),
    "learning.partitions": ("Partition",),
    "core.messages": ("Message",),
    "network.channels": ("Channel", "LinkState"),
    "network.topologies": ("Topology",),
    "core.node": ("Node",),
    "measure.evaluation": ("Snapshot",),
    "report.means": ("table",),
    "results.run": ("RunResult",),
    "results.sweep": ("SweepResult",),
    "scenario.schema": ("Scenario",),
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("dflsim.report.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dflsim.{home}"), name)
    raise AttributeError(f"module 'dflsim' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
