"""A wave's whole local training, as one function of tensors that each have a row for each node."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.compute.minibatches import NO_ROW
from dflsim.compute.optimizers import MOMENTS, Piece, merged, norms, regularize, take_step, whole
from dflsim.compute.own_optimizers import OwnOptimizers
from dflsim.compute.tracing.direct import Purpose
from dflsim.compute.tracing.kernels import Kernels
from dflsim.core.functions import State, Tensors
from dflsim.core.noise import as_uniform, random_bits
from dflsim.core.streams import integer_seed
from dflsim.errors import InputError
from dflsim.learning.augmentation import augment
from dflsim.learning.data import DataShape, as_inputs
from dflsim.learning.normalization import Rescale
from dflsim.learning.objectives import flipped
from dflsim.learning.optimizers import Adam, OwnOptimizer
from dflsim.learning.training import TrainSettings

COUNTERS = "model counters"
SKIPPED = "steps without a gradient"
MODEL, CORRECTION, MEAN_GRADIENT = "model", "correction", "mean gradient"

TALLY = State("training tally", 3, torch.float64)
"""Since the last evaluation: a node's trainings, the sum of their mean losses, and that of their first
gradients' norms."""
TRAININGS, LOSS, GRADIENT_NORM = range(3)


@dataclass(frozen=True)
class TrainingData:
    inputs: Tensor
    targets: Tensor
    shape: DataShape
    augment: Sequence[str]
    rescale: Rescale


class Batching(NamedTuple):
    """Which kernel each local step uses."""

    purpose: Purpose
    sizes: tuple[int, ...]
    widths: tuple[int, ...] = ()
    """Where nodes take different numbers of steps, the longest first: how many take each."""


class LocalTraining:
    """Optimizer state is kept only if it is `lasting`."""

    def __init__(
        self,
        settings: TrainSettings,
        data: TrainingData,
        kernels: Kernels,
        size: int,
        seed: int,
        lasting: bool,
    ) -> None:
        self._settings, self._data, self._kernels = settings, data, kernels
        self._seed, self._lasting = seed, lasting
        self.kernel, flat = kernels.get("train", size), kernels.flat
        """For a full batch."""
        optimizer = settings.optimizer
        self.own = OwnOptimizers(optimizer, settings, flat) if isinstance(optimizer, OwnOptimizer) else None
        """These are Python objects, so a training that uses them cannot be captured."""
        self._moments = () if self.own else MOMENTS[: settings.moments]
        self._optimizer_state = [State(name, flat.parameter_count) for name in self._moments]
        if self.kernel.one is None and isinstance(optimizer, Adam):
            self._optimizer_state.append(State(SKIPPED, len(flat.spans)))
        counters = State(COUNTERS, len(flat.counter_vector()), torch.int64)
        self.state = [
            TALLY,
            *(self._optimizer_state if lasting else []),
            *([counters] if counters.length else []),
        ]

    def loss_can_pad(self) -> bool:
        return self._kernels.loss.can_pad(self._data.targets, self._kernels.width)

    def __call__(
        self, batching: Batching, given: Tensors, trainings: Sequence[tuple[int, int]] = ()
    ) -> Tensors:
        """Trains `given[MODEL]` and the state in place, and returns them with any MEAN_GRADIENT.

        Beside these it takes `rows`, `keys` for noise, `rates`, its `steps`, the `earlier steps`, and perhaps
        `flips` and a CORRECTION. `trainings` has each node and its count, for what cannot be captured.
        """
        models, wave = given[MODEL], dict(given)
        results = {name: given[name] for name in (MODEL, *(state.name for state in self.state))}
        if not self._lasting:
            wave |= {each.name: models.new_zeros(len(models), each.length) for each in self._optimizer_state}
            wave["earlier steps"] = torch.zeros_like(given["steps"])
        if self._settings.proximal:
            wave["start"] = models[:, : self._kernels.flat.parameter_count].clone()
        if CORRECTION in given:
            wave[MEAN_GRADIENT] = results[MEAN_GRADIENT] = torch.zeros_like(models)
        widths = batching.widths or (len(models),) * len(batching.sizes)
        for width, positions in groupby(range(len(widths)), widths.__getitem__):
            part = wave if width == len(models) else {name: each[:width] for name, each in wave.items()}
            self._train(batching, list(positions), part, trainings[:width])
        if CORRECTION in given and batching.widths:
            results[MEAN_GRADIENT].mul_(len(widths) / given["steps"][:, None])
        if self.own and not self._lasting:
            self.own.forget([node for node, _ in trainings])
        return results

    def _train(
        self, batching: Batching, positions: list[int], wave: Tensors, trainings: Sequence[tuple[int, int]]
    ) -> None:
        """The local steps at these positions, which every node of `wave` takes."""
        settings, flat, models = self._settings, self._kernels.flat, wave[MODEL]
        moments, parameters = [wave[name] for name in self._moments], models[:, : flat.parameter_count]
        counters = wave.get(COUNTERS, wave["rows"][:, 0, :0])
        views = flat.views(models[0], counters[0]) if len(models) == 1 else flat.views(models, counters)
        all_rows = wave["rows"][:, positions[0] : positions[-1] + 1].transpose(0, 1)
        present = all_rows != NO_ROW
        weights, all_rows = (
            present / present.sum(2, keepdim=True),
            torch.where(present, all_rows, all_rows[:, :, :1]),
        )
        tally, losses = wave[TALLY.name], []
        for at, position in enumerate(positions):
            size = batching.sizes[position]
            batch = [*self._batch(wave, position, all_rows[at, :, :size]), weights[at, :, :size].contiguous()]
            (*gradients, loss), used = self._gradients(
                batching.purpose, position, views, batch, wave["keys"], trainings
            )
            losses.append(loss)
            pieces = [
                Piece(flat.spans[each], gradient) for each, gradient in zip(used, gradients, strict=True)
            ]
            if settings.proximal or CORRECTION in wave:
                # These reach every parameter, as adding them to a zeroed `grad` would.
                pieces = [whole(pieces, parameters)]
            elif SKIPPED in wave:
                pieces = _counting_skips(pieces, used, wave[SKIPPED])
            elif len(models) > 1:
                pieces = merged(pieces)
            if position == 0:
                tally[:, GRADIENT_NORM].add_(norms(pieces))
                tally[:, TRAININGS].add_(1)
            if settings.proximal:
                pieces[0].gradient.add_(parameters - wave["start"], alpha=settings.proximal)
            regularize(settings, parameters, pieces)
            if CORRECTION in wave:
                corrected = pieces[0].gradient.add_(wave[CORRECTION][:, : flat.parameter_count])
                wave[MEAN_GRADIENT][:, : flat.parameter_count].add_(corrected, alpha=1 / len(batching.sizes))
            if self.own:
                self.own.step([node for node, _ in trainings], parameters, pieces, wave["rates"])
            else:
                numbers = wave["earlier steps"] + (position + 1)
                take_step(settings, parameters, moments, pieces, wave["rates"], numbers)
        tally[:, LOSS].add_(torch.stack(losses).sum(0) / wave["steps"])

    def _batch(self, given: Tensors, position: int, rows: Tensor) -> list[Tensor]:
        """One local step's inputs and targets."""
        data, indices = self._data, rows.flatten()
        inputs = as_inputs(data.inputs.index_select(0, indices))
        targets = data.targets.index_select(0, indices).unflatten(0, rows.shape)
        if data.augment:
            draws = as_uniform(random_bits(given["keys"], 3 * rows.shape[1], position))
            inputs = augment(inputs, data.augment, draws.view(-1, 3))
        if "flips" in given:
            lies = flipped(data.shape.task, targets, data.shape.outputs)
            targets = torch.where(given["flips"].view(-1, *[1] * (targets.dim() - 1)), lies, targets)
        return [data.rescale(inputs).unflatten(0, rows.shape).contiguous(), targets]

    def _gradients(
        self,
        purpose: Purpose,
        position: int,
        views: list[Tensor],
        batch: list[Tensor],
        keys: Tensor,
        trainings: Sequence[tuple[int, int]],
    ) -> tuple[Sequence[Tensor], tuple[int, ...]]:
        """A gradient for each parameter that gets one and then the loss, and which parameters those are.

        One node's views have no rows.
        """
        kernel = self._kernels.get(purpose, batch[-1].shape[1])
        if len(keys) > 1 and kernel.many is None:
            each = [
                self._gradients(
                    purpose,
                    position,
                    [view[at] for view in views],
                    [part[at, None] for part in batch],
                    keys[at, None],
                    trainings[at : at + 1],
                )
                for at in range(len(keys))
            ]
            return [torch.cat(pieces) for pieces in zip(*(pieces for pieces, _ in each), strict=True)], each[
                0
            ][1]
        noise = [draw.values(keys, position, site) for site, draw in enumerate(kernel.draws)]
        used = kernel.used
        if len(keys) > 1:
            assert kernel.many is not None
            gradients = kernel.many(*views, *batch, *noise)
        elif kernel.one is not None:
            gradients = [each[None] for each in kernel.one(*views, *(each[0] for each in (*batch, *noise)))]
        else:
            seed = integer_seed(self._seed, "noise", *trainings[0], position)
            pieces, used = self._kernels.eager(
                purpose, trainings[0][0], seed, *views, *(each[0] for each in batch)
            )
            gradients = [each[None] for each in pieces]
        if self.kernel.one is not None and used != self.kernel.used:
            raise InputError("model: which of its parameters get a gradient depends on the size of the batch")
        return gradients, used


def _counting_skips(pieces: list[Piece], used: tuple[int, ...], skipped: Tensor) -> list[Piece]:
    """Adam counts each parameter's steps on their own."""
    skipped[:, [at for at in range(skipped.shape[1]) if at not in used]] += 1
    return [piece._replace(skipped=skipped[:, at]) for piece, at in zip(pieces, used, strict=True)]
