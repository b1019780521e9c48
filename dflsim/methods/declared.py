"""Holds a user's tensors to the names and shapes that the user declared."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dflsim.errors import InputError


class Named(dict[str, Any]):
    """A dict that says where a missing name should have been declared."""

    def __init__(self, declared_in: str, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._declared_in, self._given = declared_in, dict(values)

    def __missing__(self, name: str) -> Any:
        raise InputError(
            f"'{name}' is not in `{self._declared_in}`, which has {', '.join(self) or 'no names'}"
        )

    def last_row(self) -> Named:
        return Named(self._declared_in, {name: each[-1:].clone() for name, each in self.items()})

    def replaced(self) -> dict[str, Tensor]:
        """The tensors that have been put in place of those given."""
        for name in self.keys() - self._given.keys():
            raise InputError(f"state['{name}'] is set, but '{name}' is not in `{self._declared_in}`")
        return {
            name: checked(self[name], given.shape, f"state['{name}']")
            for name, given in self._given.items()
            if self[name] is not given
        }


def checked(value: Any, shape: tuple[int, ...], what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"{what} must be a tensor of shape {list(shape)}, with a row for each node, not {found}"
        )
    if value.is_complex() or value.layout != torch.strided:
        raise InputError(f"{what} must be a dense tensor of real numbers")
    return value.detach().float()
