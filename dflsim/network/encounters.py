"""Solves for the times at which moving nodes are within range of each other.

Time is cut into slices. A k-d tree finds the pairs that can meet in a slice, and for those, each stretch in
which both move straight is one quadratic equation. The slices change the cost, but never the answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from dflsim.core.ragged import Integers, batches, expand
from dflsim.errors import InputError
from dflsim.network.contacts import Floats, Motion, merged

MAX_CONTACTS = 5_000_000
MAX_PASSAGES = 10**8
"""The most that nodes times slices may be."""
_PASSAGES_AT_ONCE = 2**13
_LEGS_AT_ONCE = 2**16
_MARGIN = 1 + 1e-12
"""Keeps a pair at exactly the range from depending on rounding, as in a position list."""

Spells = tuple[Integers, Floats, Floats]


@dataclass(frozen=True)
class _Passages:
    """Each is one node's way through one slice, with a ball that holds all of it."""

    nodes: Integers
    slices: Integers
    starts: Floats
    ends: Floats
    first_legs: Integers
    leg_counts: Integers
    centres: Floats
    radii: Floats


def encounters(motion: Motion, reach: float, until: float) -> tuple[Integers, Integers, Floats, Floats]:
    """The two nodes, the start and the end of every contact between time 0 and `until`."""
    reach, count = reach * _MARGIN, len(motion.firsts)
    found: list[Spells] = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))]
    room = MAX_CONTACTS // 4
    for passages in _passages(motion, reach, until):
        ones, others = _near_pairs(passages, reach)
        for part in batches(passages.leg_counts[ones] + passages.leg_counts[others], _LEGS_AT_ONCE):
            found.append(merged(*_solve(motion, passages, ones[part], others[part], reach)))
            if (room := room - len(found[-1][0])) < 0:
                found, room = [_joined(found)], MAX_CONTACTS // 4
    keys, starts, ends = _joined(found)
    return keys // count, keys % count, starts, ends


def _joined(found: list[Spells]) -> Spells:
    spells = merged(*map(np.concatenate, zip(*found, strict=True)))
    if len(spells[0]) > MAX_CONTACTS:
        raise _too_many()
    return spells


def _too_many() -> InputError:
    return InputError(
        f"topology: the nodes meet more than the limit of {MAX_CONTACTS:,} times; "
        "shorten the range or the duration"
    )


def _slice_count(motion: Motion, reach: float, starts: Floats, ends: Floats, until: float) -> int:
    """So many that in one a node covers half of the range, or of the usual distance to its neighbour."""
    speed = np.average(motion.mean_speeds(until), weights=(ends - starts)[starts < ends])
    places = motion.positions(np.arange(len(starts)), (starts + ends) / 2)
    spacing = np.median(KDTree(places).query(places, [2])[0])
    return int(min(2 * until * speed / max(reach, spacing), 2**52)) + 1


def _passages(motion: Motion, reach: float, until: float) -> Iterator[_Passages]:
    """In batches of whole slices."""
    starts, ends = np.maximum(motion.times[motion.firsts], 0), np.minimum(motion.times[motion.lasts], until)
    if len(there := np.flatnonzero(starts < ends)) < 2:
        return
    width = until / _slice_count(motion, reach, starts, ends, until)
    # A slice more on each side is safe from rounding. Empty passages are dropped.
    firsts, stops = (starts[there] / width).astype(np.int64) - 1, (ends[there] / width).astype(np.int64) + 2
    if (stops - firsts).sum(dtype=float) > MAX_PASSAGES:
        raise InputError(
            f"topology: together the nodes travel more than the limit of {MAX_PASSAGES // 2:,} times their "
            "range; check the speeds, or shorten the duration"
        )
    low = firsts.min()
    while (ahead := stops > low).any():
        low = max(low, firsts[ahead].min())
        high = low + max(1, _PASSAGES_AT_ONCE // int(ahead.sum()))
        begin = np.maximum(firsts, low)
        owners, slices = expand(begin, (np.minimum(stops, high) - begin).clip(0))
        nodes = there[owners]
        since, till = np.maximum(slices * width, starts[nodes]), np.minimum((slices + 1) * width, ends[nodes])
        if (kept := since < till).any():
            yield _enclosed(motion, nodes[kept], slices[kept] - low, since[kept], till[kept])
        low = high


def _enclosed(motion: Motion, nodes: Integers, slices: Integers, starts: Floats, ends: Floats) -> _Passages:
    first_legs, last_legs = motion.waypoints(nodes, starts), motion.waypoints(nodes, ends)
    low = motion.after(first_legs, starts)
    high, corners = low.copy(), expand(first_legs + 1, last_legs - first_legs)
    for bound, widen in ((low, np.minimum), (high, np.maximum)):
        widen(bound, motion.after(last_legs, ends), out=bound)
        widen.at(bound, corners[0], motion.points[corners[1]])
    leg_counts = np.minimum(last_legs, motion.lasts[nodes] - 1) - first_legs + 1
    radii = np.linalg.norm(high - low, axis=1) / 2 + 1e-6 * (1 + 1e-6 * np.abs(high).max())
    return _Passages(nodes, slices, starts, ends, first_legs, leg_counts, (low + high) / 2, radii)


def _near_pairs(passages: _Passages, reach: float) -> tuple[Integers, Integers]:
    """Passages of one slice whose balls come within range, with the lower node first."""
    radii = passages.radii
    # A further coordinate keeps the slices apart, so that one tree serves them all.
    places = np.column_stack([passages.centres, passages.slices * 2 * (reach + 2 * radii.max())])
    tree, usual = KDTree(places), min(radii.max(), 2 * radii.mean())
    if tree.count_neighbors(tree, reach + 2 * usual) > 8 * MAX_CONTACTS:
        raise _too_many()
    ones, others = tree.query_pairs(reach + 2 * usual, output_type="ndarray").T
    both_usual = np.maximum(radii[ones], radii[others]) <= usual
    # The few that move far look around them alone, so that they do not widen the search for all.
    fast = np.flatnonzero(radii > usual)
    around = tree.query_ball_point(places[fast], reach + 2 * radii[fast])
    ones = np.r_[ones[both_usual], np.repeat(fast, list(map(len, around)))]
    others = np.r_[others[both_usual], np.fromiter(chain.from_iterable(around), np.int64)]
    gaps = places[ones] - places[others]
    apart = np.linalg.norm(gaps, axis=1)
    near = (apart <= reach + radii[ones] + radii[others]) & (ones != others)
    return np.minimum(ones, others)[near], np.maximum(ones, others)[near]


def _solve(motion: Motion, passages: _Passages, ones: Integers, others: Integers, reach: float) -> Spells:
    times, velocities = motion.times, motion.velocities
    pairs, legs = expand(passages.first_legs[ones], passages.leg_counts[ones])
    ones, others = ones[pairs], others[pairs]
    since = np.maximum.reduce([passages.starts[ones], passages.starts[others], times[legs]])
    till = np.minimum.reduce([passages.ends[ones], passages.ends[others], times[legs + 1]])
    partners = passages.nodes[others]
    first = motion.waypoints(partners, since)
    last = np.minimum(motion.waypoints(partners, till), motion.lasts[partners] - 1)
    rows, other_legs = expand(first, (last - first + 1) * (since < till))
    legs = legs[rows]

    # Solving from where both legs have begun gives the same digits however time is sliced.
    origin = np.maximum(times[legs], times[other_legs])
    gap = motion.after(legs, origin) - motion.after(other_legs, origin)
    closing = velocities[legs] - velocities[other_legs]
    rate = np.einsum("ij,ij->i", closing, closing)
    moving = rate > 1e-200
    nearest = -np.einsum("ij,ij->i", gap, closing) / np.where(moving, rate, np.inf)
    miss = gap + closing * nearest[:, None]
    slack = reach**2 - np.einsum("ij,ij->i", miss, miss)
    half = np.where(moving, np.sqrt(slack.clip(0) / np.where(moving, rate, 1)), np.inf)
    starts = np.maximum.reduce([origin + (nearest - half), since[rows], origin])
    ends = np.minimum.reduce([origin + (nearest + half), till[rows], times[other_legs + 1]])
    met = (slack >= 0) & (starts < ends)
    ones, others = motion.nodes[legs[met]], motion.nodes[other_legs[met]]
    keys = ones * len(motion.firsts) + others
    return keys, starts[met], ends[met]
