"""The share of each receiver's new models that came over each link."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dflsim.aggregators.protocol import LINK_WEIGHT
from dflsim.framing import Layout
from dflsim.operations import Owner, Tensors, Terms


def mixed_shares(terms: Terms, layout: Layout, links: int) -> NDArray[np.float64]:
    """Summed over these mixes, and averaged over coordinates."""
    counted, coordinates = terms.links >= 0, layout.dense.entries / layout.length
    arrived, weights = terms.arrived[counted], terms.weights[counted]
    if weights.shape[1] == 1:
        shares = np.einsum("tc,c->t", arrived, coordinates) * weights[:, 0]
    else:
        shares = np.einsum("tc,tc,c->t", arrived, weights, coordinates)
    return np.bincount(terms.links[counted], shares, links).astype(float)


def tallied_shares(states: Mapping[Owner, Tensors], links: int) -> NDArray[np.float64]:
    """The same for sparse messages, whose shares the compute has kept."""
    shares = np.zeros(links)
    for state in states.values():
        for name, tally in state.items():
            if name.startswith(LINK_WEIGHT):
                shares[int(name.removeprefix(LINK_WEIGHT))] = float(tally)
    return shares
