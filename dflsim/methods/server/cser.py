"""CSER: SGD with error reset (Xie et al., 2020).

Workers keep their own models w_i. Every worker, idle or not, applies the same broadcast means, so
x = w_i - e_i is common to all: only x and each worker's e_i are stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic import Field
from torch import Tensor

from dflsim.core.functions import Arrivals, Entries, Function, State, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Part, Received, Version
from dflsim.methods.compression import Compressor, Sparsifier
from dflsim.methods.compression.feedback import RESIDUAL
from dflsim.methods.compression.packets import make_packet, with_statistics
from dflsim.methods.protocol import SERVER, Aggregator, Coordinator, Setup
from dflsim.methods.server.uploads import Uploads

MEAN_ERROR = "mean error"


class Cser(Aggregator, kind="cser"):
    """Each round r = g - C2(g), w_i -= mean C2(g) + r and e_i -= r. Every H rounds
    w_i += mean C1(e) - C1(e_i) and e_i -= C1(e_i). C2 is the scenario's compressor.
    The mean model is scored."""

    takes_feedback = False
    models_per_node = 1

    reset_every: int = Field(5, ge=1)
    """H."""
    reset_ratio: float = Field(0.1, gt=0, le=1)
    """The ratio of C1, where the compressor has one; otherwise C1 is C2."""

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None

    def resetter(self, compressor: Compressor) -> Compressor:
        """C1."""
        if isinstance(compressor, Sparsifier):
            return compressor.model_copy(update={"ratio": self.reset_ratio})
        return compressor

    def coordinator(self, setup: Setup) -> Coordinator:
        return CserRounds(setup, self)


class CserRounds(Coordinator):
    def __init__(self, setup: Setup, cser: Cser) -> None:
        super().__init__(setup)
        self._every, self._round, self._parameters = cser.reset_every, 1, self.program.layout.parameters
        self._resetter = cser.resetter(setup.compressor)
        of_parameters, model = replace(self.program.layout, statistics=0), self.program.model_form
        self._reset_framing, self._change_framing = self._resetter.framing(of_parameters), of_parameters.dense
        errors, outputs = [State(RESIDUAL, self._parameters)], [self._change_framing.form, setup.framing.form]
        self._starting = Function("client's model", self._own_model, [model], errors)
        self._encoding = {
            False: Function("upload", partial(self._encode, False), outputs, errors),
            True: Function(
                "upload", partial(self._encode, True), [*outputs, self._reset_framing.form], errors
            ),
        }
        mean_error = [State(MEAN_ERROR, self.program.layout.length)]
        self._broadcasting = Function("server's model", self._broadcast, [model, model], mean_error, "server")
        self._error_changes: list[Part] = []
        self._mean_model = self.model

    def upload(self, client: Node) -> list[Payload]:
        (start,) = self.program.apply(self._starting, client.index, self.model)
        encoding, end = self._encoding[self._round % self._every == 0], client.claim(client.train(start))
        change, update, *reset = self.program.apply(
            encoding, client.index, client.noise("compression"), start, end
        )
        self._error_changes.append(Part(change, self._change_framing.complete))
        resetting = [replace(client.payload(each, self._reset_framing), auxiliary=True) for each in reset]
        return [client.payload(update, self.setup.framing), *resetting]

    def _own_model(self, state: Tensors, common: Tensor) -> tuple[Tensors, list[Tensor]]:
        return {}, [
            with_statistics(common[:, : self._parameters] + state[RESIDUAL], common, self._parameters)
        ]

    def _encode(
        self, resets: bool, state: Tensors, noise: Noise, starts: Tensor, ends: Tensor
    ) -> tuple[Tensors, list[Tensor | Entries]]:
        count, before = self._parameters, state[RESIDUAL]
        descents = starts[:, :count] - ends[:, :count]
        sent = self.setup.compressor.compress(descents, noise, contractive=True)
        packets, errors = [make_packet(sent, ends, count)], sent.add_to(before - descents)
        if resets:
            packets.append(self._resetter.compress(errors, noise, contractive=True))
            errors = packets[-1].add_to(errors.clone(), -1)
        return {RESIDUAL: errors}, [errors - before, *packets]

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        self._round += 1
        updates = Received([each for each in messages if not each.payload.auxiliary], self.setup.framing)
        resets = Received([each for each in messages if each.payload.auxiliary], self._reset_framing)
        changes, self._error_changes = Received(self._error_changes, self._change_framing), []
        self.model, self._mean_model = self.program.apply(
            self._broadcasting, SERVER, self.model, updates, resets, changes, participants
        )

    def _broadcast(
        self,
        state: Tensors,
        common: Tensor,
        updates: Arrivals,
        resets: Arrivals,
        changes: Arrivals,
        participants: Tensor,
    ) -> tuple[Tensors, list[Tensor]]:
        descents, errors = (Uploads(common, self._parameters, each) for each in (updates, resets))
        common = descents.moved_by(
            errors.mean(participants) - self.setup.server_lr * descents.mean(participants)
        )
        # The changes in e_i are not sent: they only keep the mean model at hand for evaluation.
        state[MEAN_ERROR][:, : self._parameters].add_(changes.values.sum(0), alpha=1 / len(self.setup.nodes))
        return state, [common, common + state[MEAN_ERROR]]

    def evaluated(self) -> Version:
        return self._mean_model
