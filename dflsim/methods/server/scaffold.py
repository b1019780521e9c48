"""SCAFFOLD (Karimireddy et al., 2020) and SCAFCOM (Huang et al., 2024).

Clients take K steps on grad - c_i + c, and D is the mean of those corrected gradients.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from dflsim.core.functions import Arrivals, Entries, Function, State, Tensors
from dflsim.core.messages import Message, Payload
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Received, Version
from dflsim.methods.compression import Compressor
from dflsim.methods.compression.packets import make_packet, with_statistics
from dflsim.methods.protocol import SERVER, Aggregator, Coordinator, Probe, Setup
from dflsim.methods.server.uploads import Uploads

CONTROL = "control variate"
MOMENTUM = "gradient momentum"


class Scaffold(Aggregator, kind="scaffold"):
    """c_i += D - c. The server averages end - w, and adds the changes in c_i, over all N clients, to c."""

    takes_feedback = False
    models_per_node = 2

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
        if ("server", CONTROL) not in probe.states:
            return {}
        own, clients = probe.states["server", CONTROL], probe.states.get(("node", CONTROL))
        return {"control_gap": float((own if clients is None else own - clients.mean(0)).norm())}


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
        self.parameters, model = self.program.layout.parameters, self.program.model_form
        self.control_state = controls = [State(CONTROL, self.parameters)]
        self.change_framing = replace(self.program.layout, statistics=0).dense
        self._correcting = Function("correction", self._correction, [model], controls)
        self._descending = Function("server's model", self.descend, [model], controls, "server")
        self._broadcasting = Function("server's control", self._broadcast, [model], controls, "server")
        (self.control,) = self.program.apply(self._broadcasting, SERVER)

    def _broadcast(self, state: Tensors) -> tuple[Tensors, list[Tensor]]:
        return {}, [F.pad(state[CONTROL], (0, self.program.layout.statistics))]

    def _correction(self, state: Tensors, control: Tensor) -> tuple[Tensors, list[Tensor]]:
        return {}, [with_statistics(control[:, : self.parameters] - state[CONTROL], control, self.parameters)]

    def train(self, client: Node) -> tuple[Version, Version]:
        """The client's trained model, and D."""
        (correction,) = self.program.apply(self._correcting, client.index, self.control)
        return client.train_corrected(self.model, correction)

    def aggregate(self, messages: Sequence[Message], participants: int, lr: float) -> None:
        if not participants:
            return
        updates = Received([each for each in messages if not each.payload.auxiliary], self.setup.framing)
        changes = Received([each for each in messages if each.payload.auxiliary], self.change_framing)
        (self.model,) = self.program.apply(
            self._descending, SERVER, self.model, updates, changes, participants, lr
        )
        (self.control,) = self.program.apply(self._broadcasting, SERVER)

    def descend(
        self,
        state: Tensors,
        model: Tensor,
        updates: Arrivals,
        changes: Arrivals,
        participants: Tensor,
        lr: Tensor,
    ) -> tuple[Tensors, list[Tensor]]:
        """The server's step."""
        raise NotImplementedError


class ScaffoldRounds(ControlledRounds):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._encoding = Function(
            "upload", self._encode, [setup.framing.form, self.change_framing.form], self.control_state
        )

    def upload(self, client: Node) -> list[Payload]:
        end, gradient = self.train(client)
        update, change = self.program.apply(
            self._encoding, client.index, self.model, client.claim(end), gradient, self.control
        )
        return [client.payload(update), replace(client.payload(change, self.change_framing), auxiliary=True)]

    def _encode(
        self, state: Tensors, models: Tensor, ends: Tensor, gradients: Tensor, control: Tensor
    ) -> tuple[Tensors, list[Tensor]]:
        count = self.parameters
        changes = (gradients - control)[:, :count]
        return {CONTROL: state[CONTROL].add_(changes)}, [
            with_statistics((ends - models)[:, :count], ends, count),
            changes,
        ]

    def descend(
        self,
        state: Tensors,
        model: Tensor,
        updates: Arrivals,
        changes: Arrivals,
        participants: Tensor,
        lr: Tensor,
    ) -> tuple[Tensors, list[Tensor]]:
        moves = Uploads(model, self.parameters, updates)
        control = state[CONTROL] + Uploads(model, self.parameters, changes).sum / len(self.setup.nodes)
        return {CONTROL: control}, [moves.moved_by(self.setup.server_lr * moves.mean(participants))]


class ScafcomRounds(ControlledRounds):
    def __init__(self, setup: Setup, beta: float) -> None:
        super().__init__(setup)
        self._beta, state = beta, [*self.control_state, State(MOMENTUM, self.parameters)]
        self._encoding = Function("upload", self._encode, [setup.framing.form], state)
        self._forging = Function("forged gradient", self._forge, [self.program.model_form])

    def upload(self, client: Node) -> list[Payload]:
        end, gradient = self.train(client)
        if client.lie and client.lr:
            travel = client.lr * client.local_steps
            (gradient,) = self.program.apply(
                self._forging, client.index, gradient, end, client.claim(end), travel
            )
        (packet,) = self.program.apply(
            self._encoding, client.index, client.noise("compression"), end, gradient, self.control
        )
        return [client.payload(packet, self.setup.framing)]

    def _forge(
        self, _: Tensors, gradients: Tensor, ends: Tensor, lies: Tensor, travel: Tensor
    ) -> tuple[Tensors, list[Tensor]]:
        """No model is sent, so an attacker reports the gradient that would have led to its lie."""
        return {}, [gradients + (ends - lies) / travel]

    def _encode(
        self, state: Tensors, noise: Noise, ends: Tensor, gradients: Tensor, control: Tensor
    ) -> tuple[Tensors, list[Entries]]:
        own = state[CONTROL]
        momentum = state[MOMENTUM].lerp_((gradients - control)[:, : self.parameters] + own, self._beta)
        sent = self.setup.compressor.compress(momentum - own, noise, contractive=True)
        return {CONTROL: sent.add_to(own), MOMENTUM: momentum}, [make_packet(sent, ends, self.parameters)]

    def descend(
        self,
        state: Tensors,
        model: Tensor,
        updates: Arrivals,
        changes: Arrivals,
        participants: Tensor,
        lr: Tensor,
    ) -> tuple[Tensors, list[Tensor]]:
        deltas = Uploads(model, self.parameters, updates)
        step = (
            -self.setup.server_lr * self.setup.local_steps * lr * (deltas.mean(participants) + state[CONTROL])
        )
        return {CONTROL: state[CONTROL] + deltas.sum / len(self.setup.nodes)}, [deltas.moved_by(step)]
