"""Which out-links get a node's message at each step."""

from dflsim.methods.sending import policies
from dflsim.methods.sending.policy import OutLink, Sender, SendPolicy

__all__ = ["OutLink", "SendPolicy", "Sender", "policies"]
