"""Error feedback with a periodic reset: what the SA-PEF authors' code runs under the name CSER.

Unlike Xie et al.'s workers, clients start each round from the server's model, which is also the one scored.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from dflsim.core.functions import Arrivals, Entries, Function, State, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Received
from dflsim.methods.compression.feedback import RESIDUAL
from dflsim.methods.compression.packets import make_packet
from dflsim.methods.protocol import SERVER, Coordinator, Setup
from dflsim.methods.server.cser import Cser
from dflsim.methods.server.uploads import Uploads

LAST_RESET = "last reset"


class EfReset(Cser, kind="ef_reset"):
    """The SA-PEF authors' CSER baseline. Clients send C2(g + e), averaged over senders by rows. Every H
    rounds they also send C1(e), whose mean the server applies. In the next round, a client that has sent
    such a reset adds it back to e, less that mean."""

    models_per_node = 2

    def coordinator(self, setup: Setup) -> Coordinator:
        return ResetRounds(setup, self)


class ResetRounds(Coordinator):
    def __init__(self, setup: Setup, method: EfReset) -> None:
        super().__init__(setup)
        self._every, self._round, self._parameters = method.reset_every, 1, self.program.layout.parameters
        self._resetter, model = method.resetter(setup.compressor), self.program.model_form
        self._reset_framing = self._resetter.framing(replace(self.program.layout, statistics=0))
        state = [State(RESIDUAL, self._parameters), State(LAST_RESET, self._parameters)]
        outputs = [setup.framing.form, self._reset_framing.form]
        self._encoding = {
            False: Function("upload", partial(self._encode, False), outputs[:1], state),
            True: Function("upload", partial(self._encode, True), outputs, state),
        }
        self._descending = Function("server's model", self._descend, [model, model], scope="server")
        self._unsettled: set[int] = set()
        """The clients that have sent a reset, and have not taken part in a round after a reset since."""
        self._mean_reset, self._was_reset = self.model, False
        """The mean counts only if resets arrived in the round before."""

    def upload(self, client: Node) -> list[Payload]:
        resets, settles = self._round % self._every == 0, self._was_reset and client.index in self._unsettled
        if resets:
            self._unsettled.add(client.index)
        elif settles:
            self._unsettled.remove(client.index)
        end = client.claim(client.train(self.model))
        update, *reset = self.program.apply(
            self._encoding[resets],
            client.index,
            client.noise("compression"),
            self.model,
            end,
            self._mean_reset,
            float(settles),
        )
        resetting = [replace(client.payload(each, self._reset_framing), auxiliary=True) for each in reset]
        return [client.payload(update, self.setup.framing), *resetting]

    def _encode(
        self,
        resets: bool,
        state: Tensors,
        noise: Noise,
        starts: Tensor,
        ends: Tensor,
        mean_reset: Tensor,
        settles: Tensor,
    ) -> tuple[Tensors, list[Entries]]:
        count, last = self._parameters, state[LAST_RESET]
        updates = torch.addcmul(state[RESIDUAL], last - mean_reset[:, :count], settles)
        updates += starts[:, :count] - ends[:, :count]
        sent = self.setup.compressor.compress(updates, noise, contractive=True)
        packet, errors = make_packet(sent, ends, count), sent.add_to(updates.clone(), -1)
        if not resets:
            return {RESIDUAL: errors}, [packet]
        reset = self._resetter.compress(errors, noise, contractive=True)
        last = reset.add_to(torch.zeros_like(errors))
        return {RESIDUAL: errors - last, LAST_RESET: last}, [packet, reset]

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        updates = [each for each in messages if not each.payload.auxiliary]
        resets = [each for each in messages if each.payload.auxiliary]
        self._round, self._was_reset = self._round + 1, bool(resets)
        self.model, self._mean_reset = self.program.apply(
            self._descending,
            SERVER,
            self.model,
            Received(updates, self.setup.framing, [float(each.samples) for each in updates]),
            Received(resets, self._reset_framing),
            participants,
        )

    def _descend(
        self, _: Tensors, model: Tensor, updates: Arrivals, resets: Arrivals, participants: Tensor
    ) -> tuple[Tensors, list[Tensor]]:
        descents = Uploads(model, self._parameters, updates)
        mean_reset = Uploads(model, self._parameters, resets).mean(participants)
        moved = descents.moved_by(-self.setup.server_lr * descents.mean_over_senders() - mean_reset)
        return {}, [moved, F.pad(mean_reset, (0, self.program.layout.statistics))]
