"""Holds a user's method to what it pays for: all but a small header must be in a message's chunks."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from dflsim.core.framing import Framing
from dflsim.errors import InputError
from dflsim.methods.protocol import Agent, Coordinator

MOST_HEADER_NUMBERS = 16


def _members(header: Any) -> Iterator[Any]:
    if isinstance(header, dict):
        header = tuple(header.values())
    if isinstance(header, np.ndarray):
        yield from header.flat
    elif isinstance(header, tuple | list):
        for member in header:
            yield from _members(member)
    elif header is not None:
        yield header


def header_of(header: Any) -> Any:
    """A copy, since the sender's later changes to a list must not reach its receivers."""
    if header is None:
        return None
    members = list(islice(_members(header), MOST_HEADER_NUMBERS + 1))
    strangers = [f"a {type(each).__name__}" for each in members if not isinstance(each, Real | np.bool_)]
    if strangers or len(members) > MOST_HEADER_NUMBERS:
        raise InputError(
            f"aggregator: a message's header is free, so it holds at most {MOST_HEADER_NUMBERS} numbers, not "
            f"{strangers[0] if strangers else 'more'}; send a vector through `sends` of a dflsim.GossipMethod"
        )
    return deepcopy(header)


def guard(senders: Sequence[Agent | Coordinator], framing: Framing) -> None:
    """Has every payload checked that comes from an agent or a coordinator of the user's own."""
    for sender in senders:
        name = "upload" if isinstance(sender, Coordinator) else "publish"
        if not (send := getattr(sender, name)).__module__.startswith("dflsim."):
            setattr(sender, name, partial(_checked, send, framing))


def _checked(send: Callable[..., Any], framing: Framing, *arguments: Any) -> Any:
    sent = send(*arguments)
    for payload in sent if isinstance(sent, list) else [sent]:
        payload.extra = header_of(payload.extra)
        declared = payload.auxiliary or payload.framing is framing
        if not declared or payload.model.form != payload.framing.form:
            raise InputError("aggregator: a payload must fit the method's framing(), which sets its bytes")
    return sent
