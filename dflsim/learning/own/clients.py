"""From the clients that a user's rows name to the nodes that hold them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dflsim.core.streams import stream
from dflsim.errors import InputError
from dflsim.learning.own.given import refuse_gaps

TEST_SHARE = 0.2


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names in the order of the nodes that get them, in which c2 comes before c10."""

    def key(name: str) -> tuple[list[Any], str]:
        pieces = re.split(r"(\d+)", name)
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name

    return tuple(sorted(set(names), key=key))


def as_names(role: str, clients: NDArray[Any], rows: int) -> NDArray[np.str_]:
    if clients.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{role} has shape {list(clients.shape)}; give one client for each of {rows:,} rows")
    refuse_gaps(role, clients)
    if clients.dtype.kind == "f" and not (clients % 1).any():
        clients = clients.astype(np.int64)
    if clients.dtype.kind == "S":
        clients = np.strings.decode(clients, errors="backslashreplace")
    names = clients.ravel().astype(str)
    if (names == "").any():
        raise InputError(f"{role} is empty in row {(names == '').argmax()}")
    return names


def nodes_of(clients: NDArray[np.str_], names: tuple[str, ...]) -> NDArray[np.int64]:
    """Each client's place among `names`, or -1."""
    return pd.Index(names).get_indexer(clients).astype(np.int64)


def held_for_testing(groups: NDArray[Any], share: float) -> NDArray[np.bool_]:
    """Marks that share of each group's rows, the same for every seed. Each group keeps a row to train on."""
    codes = pd.factorize(groups)[0]
    draws = pd.Series(stream(0, "test rows").random(len(codes)))
    sizes = np.bincount(codes)[codes]
    tested = draws.groupby(codes).rank(method="first").to_numpy() <= np.minimum(
        np.round(share * sizes), sizes - 1
    )
    if not tested.any():
        raise InputError(f"test: a share of {share:g} leaves no row to test on")
    return tested
