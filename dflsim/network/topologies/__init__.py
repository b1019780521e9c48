"""The topology family: who sends to whom. Importing a module registers its kinds."""

from dflsim.network.topologies import changing, drawn, given, regular
from dflsim.network.topologies.base import Topology

__all__ = ["Topology", "changing", "drawn", "given", "regular"]
