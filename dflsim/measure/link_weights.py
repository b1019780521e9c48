"""The share of each receiver's new models that came over each link."""

import numpy as np
from numpy.typing import NDArray

from dflsim.core.window import Terms


def mixed_shares(terms: Terms, links: int) -> NDArray[np.float64]:
    """Summed over these mixes, and averaged over coordinates."""
    counted, coordinates = terms.links >= 0, terms.framing.entries / terms.framing.form.length
    arrived, weights = terms.arrived[counted], terms.weights[counted]
    if weights.shape[1] == 1:
        shares = np.einsum("tc,c->t", arrived, coordinates) * weights[:, 0]
    else:
        shares = np.einsum("tc,tc,c->t", arrived, weights, coordinates)
    return np.bincount(terms.links[counted], shares, links).astype(float)
