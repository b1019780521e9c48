"""The `link` and `nodes` sections of a scenario."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dflsim.components import Settings
from dflsim.config.quantities import MAX_SECONDS, LinkSeconds, NodeSeconds, Quantity, Within
from dflsim.network.churn import Churn, UpAndDown

Bandwidth = Annotated[Quantity, Within(1e-3, 1e30, "above 0 bits per second (null is unlimited)")]
Offset = Annotated[Quantity, Within(-2 * MAX_SECONDS, 2 * MAX_SECONDS, "within 2e9 seconds", lists=True)]
Drift = Annotated[Quantity, Within(-0.99, 1, "a ratio from -0.99 to 1 (20 ppm is 2e-5)", lists=True)]
Flops = Annotated[Quantity, Within(1, 1e30, "1 or more operations per second", lists=True)]
Watts = Annotated[Quantity, Within(0, 1e9, "0 to 1e9 watts", lists=True)]

DEFAULT_QUEUE = 100


class LinkSettings(Settings):
    """Time on the links. A graph file's latency adds to this, and the lower bandwidth holds."""

    latency: LinkSeconds = 0.0
    """Seconds from the end of a transmission to its arrival."""
    jitter: LinkSeconds = 0.0
    """Each message is delayed by a further uniform draw from 0 to this many seconds."""
    bandwidth: Bandwidth | None = None
    """Bits per second; null is unlimited."""
    queue: Literal["auto", "newest"] | Annotated[int, Field(ge=0, le=10_000)] = "auto"
    """What waits at a busy link: the `newest` message, or a FIFO queue of this length. `auto` is `newest`,
    or 100 for methods that must deliver each message."""
    tries: int = Field(1, ge=1, le=1000)
    """Transmissions of a chunk before it is given up. Each further try waits for one round trip."""
    fec: float = Field(0.0, ge=0, le=100)
    """Parity chunks for each data chunk, rounded up. Any k chunks restore a message of k data chunks."""
    flap: UpAndDown | None = None
    """Each link goes up and down on its own."""


class Power(Settings):
    """Watts, from which each node's energy follows."""

    transmit: Watts = 0.0
    """For the airtime of each of its transmissions."""
    receive: Watts = 0.0
    """For the airtime of each transmission that is meant for it, whether or not that arrives."""
    compute: Watts = 0.0
    """For the time of each step that it finishes."""


class NodeSettings(Settings):
    """The pace and the clocks of the nodes."""

    period: NodeSeconds = 1.0
    """True seconds that one step's local training takes."""
    speed: Flops | None = None
    """In place of `period`: floating-point operations per second, from which a step's time follows."""
    period_variation: float = Field(0.0, ge=0, le=3)
    """Deviation of a step's time over its mean. Times are gamma distributed, so 1 is exponential."""
    clock_offset: Offset = 0.0
    """Seconds that the node's clock is ahead."""
    clock_drift: Drift = 0.0
    """Seconds that the node's clock gains per second."""
    churn: Churn = Field("none", validate_default=True)
    """When nodes are down."""
    power: Power | None = None
    """What nodes draw. Without it, energy is not reported."""

    @model_validator(mode="after")
    def _one_pace(self) -> Self:
        if self.speed is not None and self.period != 1:
            raise ValueError("give period or speed, not both; with speed, leave period at its default of 1")
        return self
