"""SCAFFOLD (Karimireddy et al., 2020) and SCAFCOM (Huang et al., 2024).

Clients take K steps on grad - c_i + c, and D is the mean of those corrected gradients.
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
from dflsim.methods.compression import Compressor
from dflsim.methods.compression.packets import Arrival, add_entries, make_packet
from dflsim.methods.protocol import SERVER, Aggregator, Coordinator, Probe, Setup, compression_stream
from dflsim.methods.server.uploads import Uploads

CONTROL = "control variate"


class Scaffold(Aggregator, kind="scaffold"):
    """c_i += D - c. The server averages end - w, and adds the changes in c_i, over all N clients, to c."""

    takes_feedback = False
    models_per_client = 2

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return (
            None
            if compressor.kind == "none"
            else "it sends two whole vectors; scafcom is its compressed form"
        )

    def coordinator(self, setup: Setup) -> Coordinator:
        return ScaffoldRounds(setup)

    def measure(self, probe: Probe) -> dict[str, float]:
        """How far lost uploads have moved c from the mean of the c_i."""
        if SERVER not in probe.states:
            return {}
        clients = [probe.states.get(client, {}).get(CONTROL, 0) for client in range(probe.node_count)]
        return {
            "control_gap": float((probe.states[SERVER][CONTROL] - sum(clients) / probe.node_count).norm())
        }


class Scafcom(Scaffold, kind="scafcom"):
    """v_i <- (1 - beta) v_i + beta (D + c_i - c); send delta = C(v_i - c_i); c_i += delta;
    w -= server.lr lr K (mean delta + c); c += sum delta / N."""

    beta: float = Field(0.2, gt=0, le=1)
    """Weight of the newest gradient in the momentum v_i."""

    def objection(self, compressor: Compressor, with_server: bool) -> str | None:
        return None

    def coordinator(self, setup: Setup) -> Coordinator:
        return ScafcomRounds(setup, self.beta)


class ControlledRounds(Coordinator):
    """What the two methods share. The server's c is in its state, and is broadcast as a version."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.parameters = self.program.layout.parameters
        (self.control,) = self.program.apply(SERVER, self._broadcast_control, [self.model])

    def own_control(self, state: Tensors, like: Tensor) -> Tensor:
        if CONTROL not in state:
            state[CONTROL] = torch.zeros_like(like[: self.parameters])
        return state[CONTROL]

    def _broadcast_control(self, state: Tensors, model: Tensor) -> tuple[Tensor]:
        control = torch.zeros_like(model)
        control[: self.parameters] = self.own_control(state, model)
        return (control,)

    def _correction(self, state: Tensors, control: Tensor) -> tuple[Tensor]:
        correction = control.clone()
        correction[: self.parameters] -= self.own_control(state, control)
        return (correction,)

    def train(self, client: Node) -> tuple[Version, Version]:
        """The client's trained model, and D."""
        (correction,) = self.program.apply(client.index, self._correction, [self.control])
        training = client.training(self.model, correction)
        assert training.gradient is not None
        return training.out, training.gradient

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        if not participants:
            return
        messages = sorted(messages, key=lambda message: message.payload.auxiliary)
        first_auxiliary = sum(not message.payload.auxiliary for message in messages)
        descend = partial(self.descend, Arrival.of(messages), first_auxiliary, participants, lr)
        (self.model,) = self.program.apply(SERVER, descend, [self.model, *[each.model for each in messages]])
        (self.control,) = self.program.apply(SERVER, self._broadcast_control, [self.model])

    def descend(
        self,
        arrivals: list[Arrival],
        split: int,
        participants: int,
        lr: float,
        state: Tensors,
        model: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        """The server's step. Packets from `split` on are auxiliary."""
        raise NotImplementedError


class ScaffoldRounds(ControlledRounds):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._control_framing = replace(self.program.layout, statistics=0).dense

    def upload(self, client: Node) -> list[Payload]:
        end, gradient = self.train(client)
        inputs = [self.model, client.claim(end), gradient, self.control]
        update, change = self.program.apply(client.index, self._encode, inputs, outputs=2)
        return [
            client.payload(update),
            replace(client.payload(change, self._control_framing), auxiliary=True),
        ]

    def _encode(
        self, state: Tensors, model: Tensor, end: Tensor, gradient: Tensor, control: Tensor
    ) -> tuple[Tensors, Tensors]:
        change = (gradient - control)[: self.parameters]
        state[CONTROL] += change
        return make_packet(None, (end - model)[: self.parameters], end, self.parameters), {"values": change}

    def descend(
        self,
        arrivals: list[Arrival],
        split: int,
        participants: int,
        lr: float,
        state: Tensors,
        model: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        updates = Uploads(model, self.parameters, arrivals[:split], packets[:split])
        changes = Uploads(model, self.parameters, arrivals[split:], packets[split:])
        state[CONTROL] += changes.sum / len(self.setup.nodes)
        return (updates.moved_by(self.setup.server_lr * updates.mean(participants)),)


class ScafcomRounds(ControlledRounds):
    def __init__(self, setup: Setup, beta: float) -> None:
        super().__init__(setup)
        self._beta = beta

    def upload(self, client: Node) -> list[Payload]:
        end, gradient = self.train(client)
        forged = [client.claim(end)] if client.lie and client.lr else []
        encode = partial(self._encode, client.lr, compression_stream(client))
        (packet,) = self.program.apply(client.index, encode, [end, gradient, self.control, *forged])
        return [client.payload(packet, self.setup.framing)]

    def _encode(
        self,
        lr: float,
        rng: np.random.Generator,
        state: Tensors,
        end: Tensor,
        gradient: Tensor,
        control: Tensor,
        *forged: Tensor,
    ) -> tuple[Tensors]:
        if forged:
            # No model is sent, so an attacker reports the gradient that would have led to its lie.
            gradient = gradient + (end - forged[0]) / (lr * self.setup.local_steps)
        own = state[CONTROL]
        momentum = state.setdefault("gradient momentum", torch.zeros_like(own))
        momentum.lerp_((gradient - control)[: self.parameters] + own, self._beta)
        indices, values = self.setup.compressor.compress(momentum - own, rng, contractive=True)
        add_entries(own, indices, values)
        return (make_packet(indices, values, end, self.parameters),)

    def descend(
        self,
        arrivals: list[Arrival],
        split: int,
        participants: int,
        lr: float,
        state: Tensors,
        model: Tensor,
        *packets: Tensors,
    ) -> tuple[Tensor]:
        deltas = Uploads(model, self.parameters, arrivals, packets)
        direction = deltas.mean(participants) + state[CONTROL]
        state[CONTROL] += deltas.sum / len(self.setup.nodes)
        return (deltas.moved_by(-self.setup.server_lr * lr * self.setup.local_steps * direction),)
