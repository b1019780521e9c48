"""A wave's whole local training, as one function of tensors that each have a row for each node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dflsim.compute.minibatches import NO_ROW
from dflsim.compute.optimizers import MOMENTS, Piece, merged, regularize, take_step
from dflsim.compute.tracing.direct import Purpose
from dflsim.compute.tracing.kernels import Kernels
from dflsim.core.functions import State, Tensors
from dflsim.core.noise import as_uniform, random_bits
from dflsim.core.streams import integer_seed
from dflsim.errors import InputError
from dflsim.learning.augmentation import augment
from dflsim.learning.data import as_inputs
from dflsim.learning.normalization import Rescale
from dflsim.learning.training import TrainSettings

COUNTERS = "model counters"
SKIPPED = "steps without a gradient"
MODEL, CORRECTION, MEAN_GRADIENT = "model", "correction", "mean gradient"


@dataclass(frozen=True)
class TrainingData:
    inputs: Tensor
    targets: Tensor
    classes: int
    augment: Sequence[str]
    rescale: Rescale


class Batching(NamedTuple):
    """Which kernel each local step uses."""

    purpose: Purpose
    sizes: tuple[int, ...]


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
        self._settings, self._data, self._kernels, self._seed, self._lasting = (
            settings,
            data,
            kernels,
            seed,
            lasting,
        )
        self.kernel, flat = kernels.get("train", size), kernels.flat
        """For a full batch."""
        self._optimizer_state = [State(name, flat.parameter_count) for name in MOMENTS[: settings.moments]]
        if self.kernel.one is None and settings.optimizer == "adam":
            self._optimizer_state.append(State(SKIPPED, len(flat.spans)))
        counters = State(COUNTERS, len(flat.counter_vector()), torch.int64)
        self.state = [*(self._optimizer_state if lasting else []), *([counters] if counters.length else [])]

    def __call__(
        self, batching: Batching, given: Tensors, trainings: Sequence[tuple[int, int]] = ()
    ) -> Tensors:
        """Trains `given[MODEL]` and the state in place, and returns them with any MEAN_GRADIENT.

        Beside these it takes `rows`, `keys` for noise, `rates`, `counts` of earlier trainings, and perhaps
        `flips` and a CORRECTION. `trainings` has each node and its count, for a module that runs as it is.
        """
        settings, flat, models = self._settings, self._kernels.flat, given[MODEL]
        results = {name: given[name] for name in (MODEL, *(state.name for state in self.state))}
        state = {
            each.name: given[each.name] if self._lasting else models.new_zeros(len(models), each.length)
            for each in self._optimizer_state
        }
        moments = [state[name] for name in MOMENTS[: settings.moments]]
        parameters = models[:, : flat.parameter_count]
        counters = given.get(COUNTERS, given["rows"][:, 0, :0])
        views = flat.views(models[0], counters[0]) if len(models) == 1 else flat.views(models, counters)
        if CORRECTION in given:
            results[MEAN_GRADIENT] = torch.zeros_like(models)
        taken = given["counts"] * (settings.steps if self._lasting else 0)

        all_rows = given["rows"].transpose(0, 1)
        present = all_rows != NO_ROW
        weights, all_rows = (
            present / present.sum(2, keepdim=True),
            torch.where(present, all_rows, all_rows[:, :, :1]),
        )
        for position, size in enumerate(batching.sizes):
            batch = [
                *self._batch(given, position, all_rows[position, :, :size]),
                weights[position, :, :size].contiguous(),
            ]
            gradients, used = self._gradients(
                batching.purpose, position, views, batch, given["keys"], trainings
            )
            pieces = [Piece(flat.spans[at], each) for at, each in zip(used, gradients, strict=True)]
            if CORRECTION in given:
                pieces = [self._corrected(pieces, parameters, given[CORRECTION], results[MEAN_GRADIENT])]
            else:
                if SKIPPED in state:
                    pieces = _counting_skips(pieces, used, state[SKIPPED])
                elif len(models) > 1:
                    pieces = merged(pieces)
                regularize(settings, parameters, pieces)
            take_step(settings, parameters, moments, pieces, given["rates"], taken + (position + 1))
        return results

    def _batch(self, given: Tensors, position: int, rows: Tensor) -> list[Tensor]:
        """One local step's inputs and targets."""
        data, indices = self._data, rows.flatten()
        inputs = as_inputs(data.inputs.index_select(0, indices))
        targets = data.targets.index_select(0, indices).unflatten(0, rows.shape)
        if data.augment:
            draws = as_uniform(random_bits(given["keys"], 3 * rows.shape[1], position))
            inputs = augment(inputs, data.augment, draws.view(-1, 3))
        if "flips" in given:
            flipped = -targets if targets.is_floating_point() else data.classes - 1 - targets
            targets = torch.where(given["flips"].view(-1, *[1] * (targets.dim() - 1)), flipped, targets)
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
        """A gradient for each parameter that gets one, and which those are. One node's views have no rows."""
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

    def _corrected(self, pieces: list[Piece], parameters: Tensor, correction: Tensor, mean: Tensor) -> Piece:
        """A correction reaches every parameter, as adding it to a zeroed `grad` would."""
        count = parameters.shape[1]
        whole = Piece(slice(0, count), torch.zeros_like(parameters))
        for piece in pieces:
            whole.gradient[:, piece.columns] = piece.gradient
        regularize(self._settings, parameters, [whole])
        mean[:, :count].add_(whole.gradient.add_(correction[:, :count]), alpha=1 / self._settings.steps)
        return whole


def _counting_skips(pieces: list[Piece], used: tuple[int, ...], skipped: Tensor) -> list[Piece]:
    """Adam counts each parameter's steps on their own."""
    skipped[:, [at for at in range(skipped.shape[1]) if at not in used]] += 1
    return [piece._replace(skipped=skipped[:, at]) for piece, at in zip(pieces, used, strict=True)]
