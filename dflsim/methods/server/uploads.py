"""What the server makes of a round's packets."""

import torch
from torch import Tensor

from dflsim.core.functions import Arrivals
from dflsim.methods.compression.packets import blend


class Uploads:
    """The weighted sum, per coordinate, of the packets that arrived. No weight is under 1."""

    def __init__(self, model: Tensor, parameters: int, packets: Arrivals) -> None:
        self._model, self._parameters, self._sparse = model, parameters, packets.framing.sparse
        length, weights = (
            model.shape[1] if self._sparse else packets.framing.form.length,
            packets.arrived_weights,
        )
        self._sums, self._senders = (
            packets.summed(packets.values * weights, length),
            packets.summed(weights, length),
        )
        self.sum = self._sums[:, :parameters]

    def mean_over_senders(self) -> Tensor:
        return self.sum / self._senders[:, : self._parameters].clamp(min=1)

    def mean(self, total_weight: Tensor) -> Tensor:
        """A dense coordinate is averaged over the clients whose chunk arrived; a lost sparse one is zero."""
        return self.sum / total_weight.clamp(min=1) if self._sparse else self.mean_over_senders()

    def moved_by(self, change: Tensor) -> Tensor:
        """The model with this change to its parameters, and the mean of the statistics that arrived."""
        count = self._parameters
        statistics, _ = blend(*(each[:, count:] for each in (self._model, self._sums, self._senders)))
        return torch.cat([self._model[:, :count] + change, statistics], 1)
