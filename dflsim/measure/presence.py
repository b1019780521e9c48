"""When links were there, and where nodes were."""

from itertools import takewhile

import numpy as np
import pandas as pd

from dflsim.network.contacts import Floats, merged
from dflsim.network.graph import Graph
from dflsim.network.network import Network
from dflsim.results.run import FURTHER_TABLES

FRAMES = 100
MOST_MOVING_NODES = 300
FRAMES_TO_CROSS = 25
"""A node of mean speed takes at least so many frames to cross the field, or it would seem to jump."""


def up_shares(network: Network, now: float) -> Floats:
    """For each link, the share of the time until now in which its ends were in reach and it was not down."""
    count, contacts = len(network.graph.sources), network.graph.contacts

    def seconds(spells: Floats) -> Floats:
        links, starts, ends = merged(spells[:, 0].astype(np.int64), *spells[:, 1:].clip(0, now).T)
        return np.bincount(links, ends - starts, count).astype(float)

    outages = [
        (link, *outage)
        for link, each in network.link_outages().items()
        for outage in takewhile(lambda outage: outage[0] < now, each)
    ]
    down = np.reshape(outages, (-1, 3))
    if contacts is None:
        return 1 - seconds(down) / (now or np.nan)
    either = np.vstack([down, np.column_stack([contacts.links, contacts.starts, contacts.ends])])
    return (seconds(either) - seconds(down)) / (now or np.nan)


def coordinates(points: Floats | None) -> dict[str, Floats]:
    return {} if points is None else dict(zip("xyz", points.T, strict=False))


def positions_table(graph: Graph, now: float) -> pd.DataFrame:
    """Frames for an animation. A node that is not there has no row."""
    if (motion := graph.motion) is None or len(graph.names) > MOST_MOVING_NODES or not now:
        return pd.DataFrame(columns=FURTHER_TABLES["positions"])
    speeds, field = motion.mean_speeds(now), np.ptp(motion.points, axis=0).max()
    span = min(now, FRAMES / FRAMES_TO_CROSS * field / speeds.mean()) if speeds.any() else now
    frames, nodes = np.divmod(np.arange((FRAMES + 1) * len(graph.names)), len(graph.names))
    times = frames * span / FRAMES
    columns = {"time": times, "node": np.array(graph.names, object)[nodes]}
    table = pd.DataFrame(columns | coordinates(motion.positions(nodes, times)))
    return table[motion.present(nodes, times)].reset_index(drop=True)
