"""The optimizers that a scenario can name."""

from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import ConfigDict, PrivateAttr
from torch import Tensor

from dflsim.components import Component
from dflsim.config.plugins import Plugin
from dflsim.learning.own_code import with_object_as_plugin

UNUSABLE = {
    torch.optim.LBFGS: "evaluates the loss many times in a step, and a step here has one gradient",
    torch.optim.SparseAdam: "needs sparse gradients, and here all are dense; use adam",
}


class Optimizer(Component, family="optimizer"):
    """A built-in one takes the keys of `train`. A class, such as torch.optim:Adagrad, also takes its own."""

    default_kind: ClassVar[str] = "sgd"

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, torch.optim.Optimizer):
            return {"kind": Plugin(type(value).__name__, "", value)}
        if isinstance(value, partial) and not value.args:
            return {"kind": value.func, **value.keywords}
        if isinstance(value, dict) and isinstance(made := value.get("kind"), partial) and not made.args:
            return {**made.keywords, **value, "kind": made.func}
        return with_object_as_plugin(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        if isinstance(target, torch.optim.Optimizer):
            raise ValueError("each node needs its own, so give the class, as {kind: CLASS} with its keys")
        if not callable(target):
            raise ValueError(f"{settings['kind']} is not a class of optimizers")
        if target in UNUSABLE:
            raise ValueError(f"{target.__name__} {UNUSABLE[target]}")
        optimizer = OwnOptimizer.model_validate(settings)
        optimizer._make = target
        return optimizer


class Sgd(Optimizer, kind="sgd"):
    """As torch.optim.SGD, with `train.momentum` and `train.nesterov`."""


class Adam(Optimizer, kind="adam"):
    """As torch.optim.Adam, with `train.betas`."""


class AdamW(Adam, kind="adamw"):
    """As torch.optim.AdamW, with `train.betas`. `train.weight_decay` is decoupled, and by default 0.01."""


class OwnOptimizer(Optimizer):
    """Its keys are the arguments of the class."""

    model_config = ConfigDict(extra="allow")

    _make: Any = PrivateAttr()

    @property
    def target(self) -> Any:
        return self._make

    def build(self, parameters: list[Tensor], shared_keys: dict[str, Any]) -> torch.optim.Optimizer:
        keys = {key: tuple(each) if type(each) is list else each for key, each in self if key != "kind"}
        return self._make(parameters, **shared_keys, **keys)
