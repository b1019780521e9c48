"""The fate of one link's chunks, in the order in which they are sent."""

import copy

import numpy as np
from numpy.typing import NDArray

from dflsim.core.framing import pack
from dflsim.core.streams import stream
from dflsim.network.channels import Channel, LinkState


class Losses:
    """Where the channel does not depend on the time, many messages' chunks are drawn at once."""

    __slots__ = ("_bits", "_channel", "_count", "_graph_loss", "_graph_rng", "_link", "_timed", "needs_times")

    def __init__(self, channel: Channel, link: LinkState, graph_loss: float, seed: int) -> None:
        link.rng = stream(seed, "channel", link.source, link.target)
        self._channel, self._link, self._graph_loss = channel, link, graph_loss
        self._graph_rng = stream(seed, "graph loss", link.source, link.target) if graph_loss else None
        self._bits = self._count = 0
        self._timed = channel.reads_time(link)
        self.needs_times = self._timed is not False
        """Whether `take` must be told when each chunk is sent."""

    def take(self, chunks: int, times: NDArray[np.float64] | float = 0.0) -> int:
        """The mask of the next chunks. `times` is when each goes on the air, or all of them, in seconds."""
        if chunks > self._count:
            self._draw(chunks - self._count, times)
        bits = self._bits & ((1 << chunks) - 1)
        self._bits >>= chunks
        self._count -= chunks
        return bits

    def _draw(self, chunks: int, times: NDArray[np.float64] | float) -> None:
        channel, link = self._channel, self._link
        if self._timed is False:
            arrived = channel.checked_arrivals(link, channel.lookahead(chunks))
        elif self._timed or link.time_was_read or (found := self._draw_unless_time_is_read(chunks)) is None:
            each = times[self._count :] if isinstance(times, np.ndarray) else np.full(chunks, times, float)
            arrived = channel.arrivals_at(link, each)
        else:
            arrived = found
        if self._graph_rng is not None:
            arrived = arrived & (self._graph_rng.random(len(arrived)) >= self._graph_loss)
        self._bits |= pack(arrived) << self._count
        self._count += len(arrived)

    def _draw_unless_time_is_read(self, chunks: int) -> NDArray[np.bool_] | None:
        """For a channel that does not say. If it does read the time, the draw is taken back."""
        link = self._link
        before = link.rng.bit_generator.state, copy.deepcopy(link.memory)
        arrived = self._channel.checked_arrivals(link, self._channel.lookahead(chunks))
        if not link.time_was_read:
            return arrived
        link.rng.bit_generator.state, link.memory = before
        return None
