"""The public protocol for whole methods: a few functions of tensors, each with a row for each node."""

from dflsim.methods.whole.gossip import GossipMethod
from dflsim.methods.whole.method import Nodes
from dflsim.methods.whole.server import Server, ServerMethod
from dflsim.methods.whole.vectors import Messages

__all__ = ["GossipMethod", "Messages", "Nodes", "Server", "ServerMethod"]
