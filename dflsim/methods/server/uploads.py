"""What the server makes of a round's packets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dflsim.core.operations import Tensors
from dflsim.methods.compression.packets import Arrival, add_entries, blend


class Uploads:
    """The sum, per coordinate, of the packets that arrived."""

    def __init__(
        self, model: Tensor, parameters: int, arrivals: Sequence[Arrival], packets: Sequence[Tensors]
    ) -> None:
        self._model, self._parameters = model, parameters
        self._sparse = any(arrival.framing.sparse for arrival in arrivals)
        self._sums, self._senders = torch.zeros_like(model), torch.zeros_like(model)
        for arrival, packet in zip(arrivals, packets, strict=True):
            indices, values = arrival.entries(packet)
            add_entries(self._sums, indices, values)
            add_entries(self._senders, indices, torch.ones_like(values))
        self.sum = self._sums[:parameters]

    def mean_over_senders(self) -> Tensor:
        return self.sum / self._senders[: self._parameters].clamp(min=1)

    def mean(self, participants: int) -> Tensor:
        """A dense coordinate is averaged over the clients whose chunk arrived; a lost sparse one is zero."""
        return self.sum / participants if self._sparse else self.mean_over_senders()

    def moved_by(self, change: Tensor) -> Tensor:
        """The model with this change to its parameters, and the mean of the statistics that arrived."""
        parameters = self._parameters
        statistics, _ = blend(*(each[parameters:] for each in (self._model, self._sums, self._senders)))
        return torch.cat([self._model[:parameters] + change, statistics])
