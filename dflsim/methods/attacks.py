"""Byzantine nodes. They train and aggregate like the others, and lie in what they send."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from dflsim.components import Component
from dflsim.core.functions import Arrivals, Function, Tensors
from dflsim.core.node import Node
from dflsim.core.noise import Noise
from dflsim.core.operations import Received, Version
from dflsim.core.streams import uniforms
from dflsim.errors import InputError, suggestion
from dflsim.methods.compression.packets import with_statistics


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

    def recruit(self, attackers: Sequence[Node], honest_models: Callable[[], list[Version]]) -> None:
        program = attackers[0].program
        forging = Function(
            "forged model", partial(self._forge, program.layout.parameters), [program.model_form]
        )

        def lie(node: Node, model: Version) -> Version:
            honest = list(map(program.whole, honest_models())) if self.omniscient else []
            shown = Received(honest, program.layout.dense)
            return program.apply(forging, node.index, model, shown, node.noise("attack"))[0]

        for node in attackers:
            node.lie = lie

    def _forge(
        self, parameters: int, _: Tensors, models: Tensor, shown: Arrivals, noise: Noise
    ) -> tuple[Tensors, list[Tensor]]:
        honest = shown.values[:, :parameters].unflatten(0, (len(models), len(shown.values) // len(models)))
        # Statistics stay honest: a negative variance would end any run, whatever the defence.
        return {}, [with_statistics(self.corrupt(models[:, :parameters], honest, noise), models, parameters)]

    def corrupt(self, models: Tensor, honest: Tensor, noise: Noise) -> Tensor:
        """Each attacker's forged parameters. `honest` is attackers by honest nodes by parameters."""
        raise NotImplementedError


class NoAttack(Attack, kind="none"):
    """Every node is honest."""

    def attackers(self, names: list[str], seed: int) -> NDArray[np.bool_]:
        return np.zeros(len(names), bool)


class SignFlip(Attack, kind="sign_flip"):
    """Sends the negated model."""

    scale: float = Field(1.0, gt=0)
    """Multiplies the negated model."""

    def corrupt(self, models: Tensor, honest: Tensor, noise: Noise) -> Tensor:
        return -self.scale * models


class Gaussian(Attack, kind="gaussian"):
    """Adds noise to the model that it sends."""

    sigma: float = Field(1.0, ge=0)
    """The noise's deviation, per parameter."""

    def corrupt(self, models: Tensor, honest: Tensor, noise: Noise) -> Tensor:
        return models.add(noise.normal(models.shape[1]), alpha=self.sigma)


class LabelFlip(Attack, kind="label_flip"):
    """Trains on class `classes - 1 - label`, or on the negated target of a regression."""

    def recruit(self, attackers: Sequence[Node], honest_models: Callable[[], list[Version]]) -> None:
        for node in attackers:
            node.flips_labels = True


class Alie(Attack, kind="alie"):
    """A Little Is Enough: sends the honest models' mean less `z` of their deviations."""

    omniscient = True

    z: float = 1.0
    """Deviations to subtract."""

    def corrupt(self, models: Tensor, honest: Tensor, noise: Noise) -> Tensor:
        mean = honest.mean(1)
        return mean - self.z * (honest - mean[:, None]).square_().mean(1).sqrt_()
