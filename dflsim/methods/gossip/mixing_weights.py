"""Mixing weights that follow from the graph: one per link, for the receiver to apply."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from dflsim.network.graph import Graph

MAX_OPTIMIZED_LINKS = 1000
"""SLSQP's cost grows with the cube of the links."""

Floats = NDArray[np.float64]


def _in_degrees(graph: Graph) -> NDArray[np.int64]:
    return np.bincount(graph.targets, minlength=len(graph.names))


def _reverse_links(graph: Graph) -> NDArray[np.int64]:
    """In a symmetric graph, the link that runs against each link."""
    return np.lexsort((graph.sources, graph.targets))


def metropolis_weights(graph: Graph) -> Floats:
    """1 / (1 + the larger degree), or 1 / (1 + in-degree) where the graph is not symmetric."""
    degree = _in_degrees(graph)
    sender = degree[graph.sources] if graph.symmetric else 0
    return 1 / (1 + np.maximum(sender, degree[graph.targets]))


def selection_weights(graph: Graph) -> Floats:
    """SWIFT's Client-Communication Selection; Metropolis weights where it leaves a node no self-weight."""
    if not graph.symmetric:
        return metropolis_weights(graph)
    degree, reverse = _in_degrees(graph), _reverse_links(graph)
    sender, receiver = degree[graph.sources], degree[graph.targets]
    weights = np.zeros(len(sender))

    def even_split(unsettled: NDArray[np.bool_]) -> Floats:
        mass = 1 - np.bincount(graph.targets, weights, len(degree))
        return mass / (1 + np.bincount(graph.targets[unsettled], minlength=len(degree)))

    for level in np.unique(receiver)[::-1]:
        offers = even_split(sender <= receiver)
        equal = (receiver == level) & (sender == level)
        sources, targets = graph.sources[equal], graph.targets[equal]
        weights[equal] = np.minimum(offers[sources], offers[targets])
        lower = (receiver == level) & (sender < level)
        shares = even_split(sender < receiver)
        if shares[degree == level].min() < 1e-9:
            return metropolis_weights(graph)
        weights[lower] = weights[reverse[lower]] = shares[graph.targets[lower]]
    return weights


def optimal_weights(graph: Graph, delivery: Floats) -> Floats:
    """The symmetric W that minimises the top eigenvalue of B^2 + 2 Lap(V) - 11'/n.

    B = I - Lap(W q) and V = W^2 q (1 - q). A pair of links with unequal delivery counts as their mean.
    """
    nodes, reverse = len(graph.names), _reverse_links(graph)
    edges = np.flatnonzero(graph.sources < graph.targets)
    weights = metropolis_weights(graph)
    if not len(edges):
        return weights
    q = (delivery[edges] + delivery[reverse[edges]]) / 2
    incidence = (np.eye(nodes)[graph.sources[edges]] - np.eye(nodes)[graph.targets[edges]]).T
    ends = np.abs(incidence)

    def laplacian(by_edge: Floats) -> Floats:
        return (incidence * by_edge) @ incidence.T

    def along_edges(matrix: Floats) -> Floats:
        return (incidence * (matrix @ incidence)).sum(0)

    def soft_top(w: Floats, sharpness: float) -> tuple[float, Floats]:
        mean_mix = np.eye(nodes) - laplacian(w * q)
        values, vectors = np.linalg.eigh(mean_mix @ mean_mix + 2 * laplacian(w**2 * q * (1 - q)) - 1 / nodes)
        slope = (vectors * special.softmax(sharpness * values)) @ vectors.T
        gradient = 4 * w * q * (1 - q) * along_edges(slope) - 2 * q * along_edges(mean_mix @ slope)
        return special.logsumexp(sharpness * values) / sharpness, gradient

    rows = {"type": "ineq", "fun": lambda w: 1 - ends @ w, "jac": lambda _: -ends}
    w = weights[edges]
    # The plain maximum stalls at its kinks, so a log-sum-exp is sharpened in stages. With one
    # thread, the sums do not depend on the machine's load or core count.
    with threadpool_limits(1):
        for sharpness in (1e1, 1e2, 1e3, 1e4):
            w = optimize.minimize(
                soft_top,
                w,
                (sharpness,),
                "SLSQP",
                jac=True,
                bounds=optimize.Bounds(0, 1),
                constraints=rows,
                options={"maxiter": 200, "ftol": 1e-9},
            ).x
    w = w.clip(0) / max(1.0, (ends @ w).max())
    weights[edges] = weights[reverse[edges]] = w
    return weights
