"""What local training minimises."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import ConfigDict, Field, PrivateAttr
from torch import Tensor, nn

from dflsim.components import Component
from dflsim.errors import InputError
from dflsim.learning.data import PADDING, Task
from dflsim.learning.own_code import of_outputs_and_targets, with_object_as_plugin


def flipped(task: Task, targets: Tensor, classes: int) -> Tensor:
    """The targets that a label-flipping attacker trains on."""
    if targets.is_floating_point():
        return 1 - targets if task == "multilabel" else -targets
    return torch.where(targets == PADDING, targets, classes - 1 - targets)


def class_dimension(task: Task) -> int:
    """Where `row_losses` wants the outputs of a row. Ahead of the rows, a few reduce ten times faster."""
    return -1 if task == "tokens" else -2


def row_losses(task: Task, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The task's own loss of each row or, for tokens, of each position, where padding gets 0."""
    if task == "regression":
        return (outputs - targets.mT).square().sum(-2) / 2
    if task == "multilabel":
        labels = targets.mT * (1 - smoothing) + smoothing / 2 if smoothing else targets.mT
        return (F.softplus(outputs) - outputs * labels).mean(-2)
    # This is cross-entropy. Under vmap, F.cross_entropy runs in Python and imports sympy.
    dimension = class_dimension(task)
    logs, labels = outputs.log_softmax(dimension), targets.clamp(min=0) if task == "tokens" else targets
    picked = logs.gather(dimension, labels.unsqueeze(dimension)).squeeze(dimension)
    if smoothing:
        picked = picked * (1 - smoothing) + logs.mean(dimension) * smoothing
    return torch.where(targets != PADDING, -picked, 0) if task == "tokens" else -picked


class Loss:
    """The task's own loss of a minibatch. `weights` is 1 / n for each of n real rows, and 0 for padding."""

    weighs_rows = True
    """Whether it leaves padding out unasked."""

    def __init__(self, task: Task, smoothing: float = 0.0) -> None:
        self._task, self._smoothing = task, smoothing

    def __call__(self, outputs: Tensor, targets: Tensor, weights: Tensor, padded: bool) -> Tensor:
        if self._task != "tokens":
            return (row_losses(self._task, outputs.t(), targets, self._smoothing) * weights).sum()
        counted = (targets != PADDING) * weights.sign()[:, None]
        losses = row_losses(self._task, outputs, targets, self._smoothing)
        return (losses * (counted / counted.sum().clamp(min=1))).sum()

    def can_pad(self, targets: Tensor, width: int) -> bool:
        """Whether padding can be left out of batches of these training targets."""
        return True


class OwnLoss(Loss):
    """A user's function of (outputs, targets)."""

    weighs_rows = False

    PROBED_ROWS = 32
    MOST_PROBED_OUTPUTS = 2**22

    def __init__(self, task: Task, function: Callable[..., Any], device: torch.device) -> None:
        super().__init__(task)
        self._functions = {
            dtype: copy.deepcopy(function).to(device, dtype) if isinstance(function, nn.Module) else function
            for dtype in (torch.float32, torch.float64)
        }
        # These would take the positions for the classes.
        flat = isinstance(function, nn.CrossEntropyLoss | nn.NLLLoss)
        self._flattens = flat or getattr(function, "func", function) in (F.cross_entropy, F.nll_loss)

    def of(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._flattens and self._task == "tokens":
            outputs, targets = outputs.flatten(0, 1), targets.flatten()
        loss = self._functions[outputs.dtype](outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise InputError(f"train.objective: it must return a tensor with one number, not {found}")
        if outputs.requires_grad and not loss.requires_grad:
            raise InputError("train.objective: its result has no gradient with respect to the outputs")
        return loss.reshape(())

    def __call__(self, outputs: Tensor, targets: Tensor, weights: Tensor, padded: bool) -> Tensor:
        if not padded:
            return self.of(outputs, targets)
        # Padding becomes copies of the first row, whose part in a mean over rows can be taken off again.
        first, real, share = outputs[:1].detach(), weights > 0, weights[0] * len(weights)
        filled = (
            torch.where(real.view(-1, *[1] * (each.dim() - 1)), each, filler)
            for each, filler in ((outputs, first), (targets, targets[:1]))
        )
        return self.of(*filled) * share - self.of(first, targets[:1].clone()) * (share - 1)

    def can_pad(self, targets: Tensor, width: int) -> bool:
        """Only if it is a mean over rows, which class weights, for one, are not."""
        sample = targets[self._telling_rows(targets)]
        size = len(sample), *(sample.shape[1:] if self._task == "tokens" else ()), width
        if len(sample) < 2 or torch.Size(size).numel() > self.MOST_PROBED_OUTPUTS:
            return False
        outputs = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(targets.device)
        try:
            whole, gradient = self._with_gradient(outputs, sample)
            rows = [
                self._with_gradient(*pair) for pair in zip(outputs.split(1), sample.split(1), strict=True)
            ]
            # A row whose gradient looks at the others in any way, as under a clamped mean, is then spoilt.
            outputs[1:] = torch.nan
            among_nans = self._with_gradient(outputs, sample)[1]
        except Exception:
            return False
        losses, gradients = zip(*rows, strict=True)
        pairs = (
            (torch.stack(losses).mean(), whole),
            (torch.cat(gradients) / len(sample), gradient),
            (among_nans[0], gradient[0]),
        )
        return all(torch.allclose(one, other, 1e-4, 1e-6 * float(other.abs().max())) for one, other in pairs)

    def _telling_rows(self, targets: Tensor) -> list[int]:
        """Some rows, with one of each class, or else those with the least and the most values and padding."""
        spread = torch.linspace(0, len(targets) - 1, self.PROBED_ROWS).long().clamp(max=len(targets) - 1)
        if targets.dim() == 1:
            special = list({label: row for row, label in enumerate(targets.tolist())}.values())
        else:
            sums = targets.sum(1), (targets == PADDING).sum(1)
            special = [int(row) for each in sums for row in (each.argmin(), each.argmax())]
        return list(dict.fromkeys([*spread.tolist(), *special]))

    def _with_gradient(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            leaf = outputs.clone().requires_grad_()
            loss = self.of(leaf.clone(), targets.clone())
            return loss.detach(), torch.autograd.grad(loss, leaf)[0]


class Objective(Component, family="objective"):
    """What local training minimises. Your own is a function or an nn.Module of (outputs, targets)."""

    default_kind: ClassVar[str] = "standard"

    def check(self, task: Task) -> None:
        """Raises InputError if it has no meaning for this task."""

    def loss(self, task: Task, device: torch.device) -> Loss:
        raise NotImplementedError

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return with_object_as_plugin(value)

    @classmethod
    def from_plugin(cls, target: Any, settings: dict[str, Any]) -> Any:
        objective = OwnObjective.model_validate(settings)
        objective._function = function = of_outputs_and_targets(target, objective.model_extra or {})
        if isinstance(function, nn.Module) and any(each.requires_grad for each in function.parameters()):
            raise ValueError("it has parameters, which would not be trained; move them into the model")
        if isinstance(function, nn.BCELoss) or getattr(function, "func", function) is F.binary_cross_entropy:
            raise ValueError(
                "outputs are scored as logits, so drop the model's sigmoid and use BCEWithLogitsLoss"
            )
        return objective


class Standard(Objective, kind="standard"):
    """The task's own: cross-entropy, binary for multilabel, and half the squared distance for regression."""

    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """Share of each target that is spread evenly over the classes, or over a label's 0 and 1."""

    def check(self, task: Task) -> None:
        if self.label_smoothing and task == "regression":
            raise InputError("train.objective.label_smoothing: a regression has no labels")

    def loss(self, task: Task, device: torch.device) -> Loss:
        return Loss(task, self.label_smoothing)


class CrossEntropy(Standard, kind="cross_entropy"):
    """The same as standard, for any task but regression."""

    def check(self, task: Task) -> None:
        if task == "regression":
            raise InputError("train.objective: cross_entropy needs labels, and the task is a regression")


class OwnObjective(Objective):
    """Its keys are the arguments of the user's class, or the further ones of the function."""

    model_config = ConfigDict(extra="allow")

    _function: Callable[..., Any] = PrivateAttr()

    def loss(self, task: Task, device: torch.device) -> Loss:
        return OwnLoss(task, self._function, device)
