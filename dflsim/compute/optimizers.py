"""SGD and Adam as torch.optim defines them, on a matrix with a row of parameters per node."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.store import Store
from dflsim.learning.training import TrainSettings
from dflsim.operations import Train

MOMENTS = "optimizer moments"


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
        self._moments: list[Tensor] = []
        for training in trainings if settings.moments else ():
            state = store.states[training.node] if lasting else {}
            if MOMENTS not in state:
                state[MOMENTS] = parameters.new_zeros(settings.moments, parameters.shape[1])
            self._moments.append(state[MOMENTS])
        if settings.optimizer == "adam":
            taken = np.array([training.count * settings.steps * lasting for training in trainings])
            numbers = store.on_device((taken + np.arange(1, settings.steps + 1)[:, None]).astype(np.float32))
            self._numbers, self._rows = iter(numbers), parameters.unbind()
            self._means, self._squares = zip(*[moments.unbind() for moments in self._moments], strict=True)
        else:
            self._rate_column = store.on_device(np.array(self._rates, np.float32)[:, None])

    def regularize(self, gradients: Tensor) -> None:
        settings = self._settings
        if settings.clip is not None:
            gradients.mul_((settings.clip / (gradients.norm(dim=1, keepdim=True) + 1e-6)).clamp_(max=1))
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
            rows = gradients.unsqueeze(1).unbind()
            torch._foreach_mul_(self._moments, momentum)
            torch._foreach_add_(self._moments, rows)
            if self._settings.nesterov:
                torch._foreach_add_(rows, self._moments, alpha=momentum)
            else:
                torch._foreach_copy_(rows, self._moments)
        self._parameters.addcmul_(gradients, self._rate_column, value=-1)

    def _adam(self, gradients: Tensor) -> None:
        groups = self._rows, gradients.unbind(), self._means, self._squares, next(self._numbers).unbind()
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
