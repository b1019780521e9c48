"""CSER: SGD with error reset (Xie et al., 2020).

Workers keep their own models w_i. Every worker, idle or not, applies the same broadcast means, so
x = w_i - e_i is common to all: only x and each worker's e_i are stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version
from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.compression.feedback import RESIDUAL
from dflsim.methods.compression.packets import Arrival, add_entries, make_packet
from dflsim.methods.protocol import SERVER, Aggregator, Coordinator, Setup, compression_stream
from dflsim.methods.server.uploads import Uploads


class Cser(Aggregator, kind="cser"):
    """Each round r = g - C2(g), w_i -= mean C2(g) + r and e_i -= r. Every H rounds
    w_i += mean C1(e) - C1(e_i) and e_i -= C1(e_i). C2 is the scenario's compressor.
    The mean model is scored."""

    takes_feedback = False
    models_per_client = 1

    reset_every: int = Field(5, ge=1)
    """H."""
    reset_ratio: float = Field(0.1, gt=0, le=1)
    """The ratio of C1, where the compressor has one; otherwise C1 is C2."""

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None

    def coordinator(self, setup: Setup) -> Coordinator:
        return CserRounds(setup, self)


class CserRounds(Coordinator):
    def __init__(self, setup: Setup, cser: Cser) -> None:
        super().__init__(setup)
        self._every, self._round, self._parameters = cser.reset_every, 1, self.program.layout.parameters
        self._resetter = setup.compressor
        if isinstance(self._resetter, Sparsifier):
            self._resetter = self._resetter.model_copy(update={"ratio": cser.reset_ratio})
        self._reset_framing = self._resetter.framing(replace(self.program.layout, statistics=0))
        self._error_changes: list[Version] = []
        self._mean_model = self.model

    def upload(self, client: Node) -> list[Payload]:
        (start,) = self.program.apply(client.index, self._own_model, [self.model])
        resets = self._round % self._every == 0
        encode = partial(self._encode, resets, compression_stream(client))
        inputs = [start, client.claim(client.train(start))]
        change, update, *reset = self.program.apply(client.index, encode, inputs, outputs=2 + resets)
        self._error_changes.append(change)
        resetting = [replace(client.payload(each, self._reset_framing), auxiliary=True) for each in reset]
        return [client.payload(update, self.setup.framing), *resetting]

    def _own_model(self, state: Tensors, common: Tensor) -> tuple[Tensor]:
        model = common.clone()
        model[: self._parameters] += state.get(RESIDUAL, 0)
        return (model,)

    def _encode(
        self, resets: bool, rng: np.random.Generator, state: Tensors, start: Tensor, end: Tensor
    ) -> tuple[Tensors, ...]:
        parameters = self._parameters
        before = state.get(RESIDUAL, 0)
        descent = start[:parameters] - end[:parameters]
        indices, values = self.setup.compressor.compress(descent, rng, contractive=True)
        packets = [make_packet(indices, values, end, parameters)]
        error = add_entries(before - descent, indices, values)
        if resets:
            indices, values = self._resetter.compress(error, rng, contractive=True)
            packets.append(make_packet(indices, values, error, parameters))
            add_entries(error, indices, values, -1)
        state[RESIDUAL] = error
        return {"values": error - before}, *packets

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        self._round += 1
        updates = [message for message in messages if not message.payload.auxiliary]
        resets = [message for message in messages if message.payload.auxiliary]
        broadcast = partial(self._broadcast, Arrival.of(updates), Arrival.of(resets), participants)
        inputs = [self.model, *[message.model for message in updates + resets], *self._error_changes]
        self.model, self._mean_model = self.program.apply(SERVER, broadcast, inputs, outputs=2)
        self._error_changes = []

    def _broadcast(
        self,
        updates: list[Arrival],
        resets: list[Arrival],
        participants: int,
        state: Tensors,
        common: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor, Tensor]:
        parameters, sent = self._parameters, len(updates) + len(resets)
        descents = Uploads(common, parameters, updates, packets[: len(updates)])
        errors = Uploads(common, parameters, resets, packets[len(updates) : sent])
        common = descents.moved_by(
            errors.mean(participants) - self.setup.server_lr * descents.mean(participants)
        )
        # The changes in e_i are not sent: they only keep the mean model at hand for evaluation.
        mean_error = state.setdefault("mean error", torch.zeros_like(common))
        for change in packets[sent:]:
            mean_error[:parameters].add_(change["values"], alpha=1 / len(self.setup.nodes))
        return common, common + mean_error

    def evaluated(self) -> Version:
        return self._mean_model
