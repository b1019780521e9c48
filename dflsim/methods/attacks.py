"""Byzantine nodes. They train and aggregate like the others, and lie in what they send."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from dflsim.components import Component
from dflsim.core.devices import on_device
from dflsim.core.node import Node
from dflsim.core.operations import Tensors, Version
from dflsim.core.streams import stream, uniforms
from dflsim.errors import InputError, suggestion


class Attack(Component, family="attack"):
    """Who attacks, and how. Learning figures then cover the honest nodes only."""

    default_kind = "sign_flip"
    omniscient: ClassVar[bool] = False
    """Whether `corrupt` is shown the honest nodes' models."""

    share: float = Field(0.2, ge=0, lt=1)
    """Share of the nodes that attack, chosen at random."""
    nodes: list[int | str] | None = None
    """The attackers' names, in place of `share`."""

    def attackers(self, names: list[str], seed: int) -> NDArray[np.bool_]:
        attacks = np.zeros(len(names), bool)
        if self.nodes is None:
            order = uniforms(seed, "attack", np.arange(len(names))).argsort()
            attacks[order[: int(self.share * len(names) + 0.5)]] = True
        for name in map(str, self.nodes or []):
            if name not in names:
                raise InputError(f"attack.nodes: no node is called '{name}'; {suggestion(name, names[:20])}")
            attacks[names.index(name)] = True
        if attacks.all():
            raise InputError("attack: no honest node is left")
        return attacks

    def recruit(self, node: Node, honest_models: Callable[[], list[Version]]) -> None:
        def lie(node: Node, model: Version) -> Version:
            rng = stream(node.seed, "attack", node.index, node.step)
            forge = partial(self._forge, node.program.layout.parameters, rng)
            return node.program.apply(
                node.index, forge, [model, *(honest_models() if self.omniscient else [])]
            )[0]

        node.lie = lie

    def _forge(
        self, parameters: int, rng: np.random.Generator, _: Tensors, model: Tensor, *honest: Tensor
    ) -> tuple[Tensor]:
        # Statistics stay honest: a negative variance would end any run, whatever the defence.
        forged = self.corrupt(model[:parameters], [each[:parameters] for each in honest], rng)
        return (torch.cat([forged, model[parameters:]]),)

    def corrupt(self, model: Tensor, honest: list[Tensor], rng: np.random.Generator) -> Tensor:
        """The parameters to send in place of `model`."""
        raise NotImplementedError


class NoAttack(Attack, kind="none"):
    """Every node is honest."""

    def attackers(self, names: list[str], seed: int) -> NDArray[np.bool_]:
        return np.zeros(len(names), bool)


class SignFlip(Attack, kind="sign_flip"):
    """Sends the negated model."""

    scale: float = Field(1.0, gt=0)
    """Multiplies the negated model."""

    def corrupt(self, model: Tensor, honest: list[Tensor], rng: np.random.Generator) -> Tensor:
        return -self.scale * model


class Gaussian(Attack, kind="gaussian"):
    """Adds noise to the model that it sends."""

    sigma: float = Field(1.0, ge=0)
    """The noise's deviation, per parameter."""

    def corrupt(self, model: Tensor, honest: list[Tensor], rng: np.random.Generator) -> Tensor:
        noise = on_device(rng.standard_normal(len(model), np.float32), model.device)
        return model.add(noise, alpha=self.sigma)


class LabelFlip(Attack, kind="label_flip"):
    """Trains on class `classes - 1 - label`, or on the negated target of a regression."""

    def recruit(self, node: Node, honest_models: Callable[[], list[Version]]) -> None:
        node.flips_labels = True


class Alie(Attack, kind="alie"):
    """A Little Is Enough: sends the honest models' mean less `z` of their deviations."""

    omniscient = True

    z: float = 1.0
    """Deviations to subtract."""

    def corrupt(self, model: Tensor, honest: list[Tensor], rng: np.random.Generator) -> Tensor:
        models = torch.stack(honest)
        mean = models.mean(0)
        return mean - self.z * models.sub_(mean).square_().mean(0).sqrt_()
