"""A graph in figures: size, degrees, connectivity, loss and spectral gap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from dflsim.core.streams import stream
from dflsim.network.contacts import Contacts, Motion
from dflsim.network.graph import Graph

DENSE_NODES = 600
"""Up to here, all eigenvalues are computed."""
_NARROW_BAND = 500
"""A matrix whose entries can be brought this near its diagonal is cheap to factorise."""
_RESTARTS = 100
MIXING_MATRIX = "each node averages itself and its in-neighbours equally, with no loss"


def describe(graph: Graph, loss: NDArray[np.float64]) -> dict[str, Any]:
    """Figures that JSON can hold. `loss` has a value for each link."""
    count = len(graph.names)
    figures = {
        "nodes": count,
        "links": len(graph.sources),
        "strongly_connected": graph.strongly_connected,
        "strong_components": graph.strong_components,
        "symmetric": graph.symmetric,
        "in_degree": _spread(np.bincount(graph.targets, minlength=count)),
        "out_degree": _spread(np.bincount(graph.sources, minlength=count)),
        "loss": _spread(np.asarray(loss)),
        "spectral_gap": None if graph.contacts else spectral_gap(graph),
        "spectral_gap_of": MIXING_MATRIX,
    }
    if graph.contacts is not None:
        figures |= _of_contacts(graph, graph.contacts)
        if graph.motion is not None:
            figures["speed"] = _spread(graph.motion.mean_speeds(graph.contacts.duration))
    elif graph.positions is not None and count > 1 and not len(graph.sources):
        figures["hint"] = "these are positions with no links; a scenario links them by topology.range"
    return figures


def _of_contacts(graph: Graph, contacts: Contacts) -> dict[str, Any]:
    """A contact counts once, although it is a spell of two links."""
    once = (graph.sources < graph.targets)[contacts.links]
    again = (once[1:] & (np.diff(contacts.links) == 0)).nonzero()[0]
    seconds = np.bincount(graph.targets[contacts.links], contacts.lengths, len(graph.names))
    return {
        "spectral_gap_of": "no one matrix, since links come and go; they are the pairs that ever meet",
        "duration": contacts.duration,
        "contacts": int(once.sum()),
        "contact_seconds": _spread(contacts.lengths[once]),
        "seconds_between_contacts": _spread(contacts.starts[again + 1] - contacts.ends[again]),
        "nodes_in_reach": _spread(seconds / contacts.duration),
    }


def describe_movements(motion: Motion, last: float) -> dict[str, Any]:
    """Of a trace alone, up to its `last` time. It has no links until it is given a range."""
    return {
        "nodes": len(motion.firsts),
        "waypoints": int((motion.times <= last).sum()),
        "first_time": motion.times.min().item(),
        "last_time": last,
        "hint": "these are movements with no links; --set topology.range=METRES links them",
    }


def _spread(values: NDArray[Any]) -> dict[str, float] | None:
    if not len(values):
        return None
    return {"min": values.min().item(), "mean": values.mean().item(), "max": values.max().item()}


def spectral_gap(graph: Graph) -> float | None:
    """1 - |second largest eigenvalue| of the mixing matrix, or None if the iteration does not settle."""
    count = len(graph.names)
    heard = graph.adjacency().T + sparse.eye_array(count)
    mixing = sparse.csr_array(sparse.diags_array(1 / heard.sum(axis=1)) @ heard)
    if count == 1:
        return 1.0
    if _groups_that_hear_no_other(graph) > 1:
        return 0.0
    try:
        eigenvalues = np.linalg.eigvals(mixing.toarray()) if count <= DENSE_NODES else _leading(mixing)
    except linalg.ArpackError:
        return None
    return float(1 - np.sort(np.abs(eigenvalues))[-2])


def _groups_that_hear_no_other(graph: Graph) -> int:
    """Each keeps its own average for ever, which is an eigenvalue of 1."""
    count, group = csgraph.connected_components(graph.adjacency(), connection="strong")
    crossing = group[graph.sources] != group[graph.targets]
    return int(count - len(np.unique(group[graph.targets[crossing]])))


def _leading(mixing: sparse.csr_array) -> NDArray[np.complex128]:
    """Eigenvalues among which are the two of largest magnitude."""
    options = {"k": 6, "ncv": 40, "tol": 1e-8, "maxiter": _RESTARTS, "return_eigenvectors": False}
    start = stream(0, "spectral gap").random(mixing.shape[0])
    try:
        return linalg.eigs(mixing, v0=start, **options)
    except linalg.ArpackNoConvergence:
        # Rings, grids and the like crowd their eigenvalues around 1, where inverting pulls them apart.
        order = csgraph.reverse_cuthill_mckee(mixing)
        if max(linalg.spbandwidth(mixing[order][:, order])) > _NARROW_BAND:
            raise
        return linalg.eigs(mixing.tocsc(), sigma=1 + 1e-9, v0=start, **options)
