"""How long each node's step takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dflsim.config.quantities import MAX_SECONDS, draw
from dflsim.errors import InputError
from dflsim.learning.sizes import flops_per_row
from dflsim.scenario.schema import Scenario


def periods(scenario: Scenario, nodes: int, samples: Sequence[int] | None = None) -> NDArray[np.float64]:
    """In seconds. Without the nodes' `samples`, those that follow from a speed assume even shards."""
    keys, train = np.arange(nodes), scenario.train
    if scenario.nodes.speed is None:
        return draw(scenario.nodes.period, scenario.seed, "nodes.period", keys)
    shape = scenario.data.shape(nodes)
    even = max(1, shape.train_rows // nodes)
    # A node with no rows still relays, and needs a pace for that.
    rows = np.array([each or even for each in samples or [even] * nodes])
    mean_batch = rows / np.ceil(rows / train.batch_size)
    work = (
        flops_per_row(scenario.model, shape) * mean_batch * train.steps_by_node(rows.tolist(), scenario.seed)
    )
    seconds = work / draw(scenario.nodes.speed, scenario.seed, "nodes.speed", keys)
    if not 1e-9 <= seconds.min() <= seconds.max() <= MAX_SECONDS:
        raise InputError(
            f"nodes.speed: steps would take {seconds.min():g} to {seconds.max():g} s, not 1e-9 to 1e9"
        )
    return seconds
