"""How a card's results are compared with what they should be. A wrong one stops the run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dflsim.core.functions import OWN_STATE, Arrivals, Entries, Function, Tensors
from dflsim.core.noise import Noise
from dflsim.errors import WrongResultError

MOVE_TOLERANCE = 0.1
"""Of how far training moved a tensor. Rounding flips a few ReLUs, and a fault changes the move wholly."""
SPREADS = 10
STRAY_SHARE = 0.01
"""A function's rounding may tip this share of its numbers, such as those between a quantizer's levels."""


def _distance(first: Tensor, second: Tensor) -> float:
    """Over the numbers that are finite in `second`, since a model that diverges is no fault of the device."""
    return float(torch.where(second.isfinite(), first.to(second.device) - second, 0).double().norm())


def _refuse(what: str, standard: str, detail: str) -> WrongResultError:
    return WrongResultError(
        f"{what} gives other results than {standard} ({detail}), so the run was stopped; "
        "use --device cpu, or try compute.cuda_graphs: false or compute.batched: false"
    )


def compare_moves(
    what: str, standard: str, before: Tensors, found: Tensors, expected: Tensors, again: Tensors
) -> None:
    """`again` is a second try at `expected`, which shows how far rounding alone can move it."""
    for name, wanted in expected.items():
        move = _distance(before.get(name, torch.zeros_like(wanted)), wanted)
        size = _distance(torch.zeros_like(wanted), wanted)
        error = _distance(found[name], wanted)
        if not error <= MOVE_TOLERANCE * move + SPREADS * _distance(again[name], wanted) + 1e-6 * size:
            raise _refuse(what, standard, f"the {name} is off by {error:.2g}, after a move of {move:.2g}")


class FirstCalls:
    """Runs the first call of each function on the CPU too."""

    def __init__(self) -> None:
        self._checked: set[Function] = set()

    def run(self, function: Function, state: dict[str, Any], *arguments: Any) -> Any:
        # A rule with a dict of its own may not be called twice for one step.
        if function in self._checked or OWN_STATE in function.state:
            return function.run(state, *arguments)
        self._checked.add(function)
        expected = _tensors(function.run(*_on_cpu([state, *arguments])))
        results = function.run(state, *arguments)
        for found, wanted in zip(_tensors(results), expected, strict=True):
            size = (
                float(wanted.abs().nan_to_num(0, 0).max())
                if wanted.is_floating_point() and wanted.numel()
                else 0
            )
            close = torch.isclose(found.cpu(), wanted, rtol=0, atol=1e-3 * size, equal_nan=True)
            if (strays := int((~close).sum())) > 1 + STRAY_SHARE * wanted.numel():
                raise _refuse(
                    f"on the GPU, '{function.name}'", "on the CPU", f"in {strays} of {wanted.numel()} numbers"
                )
        return results


def _on_cpu(value: Any) -> Any:
    """A copy."""
    match value:
        case Tensor():
            return value.to("cpu", copy=True)
        case Entries():
            return Entries(*_on_cpu(list(value)))
        case Arrivals():
            return replace(value, **{name: _on_cpu(each) for name, each in vars(value).items()})
        case Noise():
            return Noise(value.given, _on_cpu(value.keys))
        case dict():
            return {name: _on_cpu(each) for name, each in value.items()}
        case list():
            return [_on_cpu(each) for each in value]
    return value


def _tensors(results: tuple[dict[str, Any], Sequence[Any]]) -> list[Tensor]:
    """Sparse outputs are spread out, since one other choice of coordinate would shift all that follow."""
    state, outputs = results
    tensors = list(state.values())
    for output in outputs:
        if isinstance(output, Entries) and output.indices is not None:
            tensors.append(output.indices.float().mean(1))
            output = output.values.sort(1).values
        tensors.append(output.values if isinstance(output, Entries) else output)
    return tensors
