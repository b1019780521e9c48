"""The share of each receiver's new models that came over each link."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import Layout
from dflsim.core.operations import Owner, Tensors, Terms
from dflsim.methods.protocol import LINK_SHARES
from dflsim.network.graph import Graph


def mixed_shares(terms: Terms, layout: Layout, links: int) -> NDArray[np.float64]:
    """Summed over these mixes, and averaged over coordinates."""
    counted, coordinates = terms.links >= 0, layout.dense.entries / layout.length
    arrived, weights = terms.arrived[counted], terms.weights[counted]
    if weights.shape[1] == 1:
        shares = np.einsum("tc,c->t", arrived, coordinates) * weights[:, 0]
    else:
        shares = np.einsum("tc,tc,c->t", arrived, weights, coordinates)
    return np.bincount(terms.links[counted], shares, links).astype(float)


def tallied_shares(states: Mapping[Owner, Tensors], graph: Graph) -> NDArray[np.float64]:
    """The same for sparse messages, whose shares the compute has kept."""
    tallies = {node: state[LINK_SHARES].tolist() for node, state in states.items() if LINK_SHARES in state}
    ends = zip(graph.targets.tolist(), graph.in_slots.tolist(), strict=True)
    return np.array([tallies[node][slot] if node in tallies else 0.0 for node, slot in ends])
