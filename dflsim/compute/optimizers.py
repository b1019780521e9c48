"""SGD and Adam as torch.optim defines them, on one node's flat parameters or on a row for each node."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.store import Store
from dflsim.core.operations import Train
from dflsim.learning.training import TrainSettings

MOMENTS = ("first moment", "second moment")


def by_node(values: Tensor) -> Sequence[Tensor]:
    return values.unbind() if values.dim() > 1 else (values,)


class Optimizer:
    """Serves one local training of several nodes. With `lasting`, its moments live in the nodes' states."""

    def __init__(
        self,
        settings: TrainSettings,
        store: Store,
        trainings: Sequence[Train],
        parameters: Tensor,
        lasting: bool,
    ) -> None:
        self._settings, self._parameters = settings, parameters
        self._rates = [training.lr for training in trainings]
        self._moments: list[list[Tensor]] = []
        for name in MOMENTS[: settings.moments]:
            states = [store.states[training.node] if lasting else {} for training in trainings]
            for state in states:
                if name not in state:
                    state[name] = parameters.new_zeros(parameters.shape[-1])
            self._moments.append([state[name] for state in states])
        if settings.optimizer == "adam":
            taken = np.array([training.count * settings.steps * lasting for training in trainings])
            numbers = (taken + np.arange(1, settings.steps + 1)[:, None]).astype(np.float32)
            self._numbers, self._rows = list(store.on_device(numbers.ravel()).unbind()), by_node(parameters)
        else:
            self._rate_column = store.on_device(
                np.array(self._rates, np.float32).reshape(*parameters.shape[:-1], 1)
            )

    def regularize(self, gradients: Tensor) -> None:
        settings = self._settings
        if settings.clip is not None:
            gradients.mul_((settings.clip / (gradients.norm(dim=-1, keepdim=True) + 1e-6)).clamp_(max=1))
        if settings.weight_decay:
            gradients.add_(self._parameters, alpha=settings.weight_decay)

    def step(self, gradients: Tensor) -> None:
        """Overwrites `gradients`."""
        if self._settings.optimizer == "adam":
            self._adam(gradients)
        else:
            self._sgd(gradients)

    def _sgd(self, gradients: Tensor) -> None:
        if momentum := self._settings.momentum:
            rows, (velocities,) = list(by_node(gradients)), self._moments
            torch._foreach_mul_(velocities, momentum)
            torch._foreach_add_(velocities, rows)
            if self._settings.nesterov:
                torch._foreach_add_(rows, velocities, alpha=momentum)
            else:
                torch._foreach_copy_(rows, velocities)
        self._parameters.addcmul_(gradients, self._rate_column, value=-1)

    def _adam(self, gradients: Tensor) -> None:
        groups = self._rows, by_node(gradients), *self._moments, self._numbers[: len(self._rows)]
        del self._numbers[: len(self._rows)]
        beta1, beta2 = self._settings.betas
        for lr in dict.fromkeys(self._rates):
            rows, slopes, means, squares, numbers = (
                [tensor for tensor, rate in zip(group, self._rates, strict=True) if rate == lr]
                for group in groups
            )
            # torch.optim's own entry to this kernel imports the compiler, which takes a second.
            torch._fused_adam_(
                rows, slopes, means, squares, [], numbers,
                lr=lr, beta1=beta1, beta2=beta2, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
