"""Models in a file: the nodes' of an earlier run, or one state_dict."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from torch import Tensor, nn

from dflsim.errors import InputError

if TYPE_CHECKING:
    from dflsim.learning.flat import FlatModule

State = Mapping[str, Tensor]


class SavedModels:
    """A key is NODE/NAME, or a bare NAME for what all nodes share."""

    def __init__(self, tensors: State, source: str) -> None:
        self.source = source
        self._by_node: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            node, _, name = key.rpartition("/")
            self._by_node[node][name] = tensor
        self._shared = self._by_node.pop("", {})

    @classmethod
    def read(cls, path: Path) -> SavedModels:
        try:
            with path.open("rb") as file:
                # A safetensors file starts with its header's length, in 8 bytes, and then JSON.
                start = file.read(9)
            if start[8:] == b"{":
                tensors = safetensors.torch.load_file(path)
            else:
                tensors = torch.load(path, "cpu", weights_only=True)
        except Exception:
            raise InputError(
                f"{path}: is not a whole safetensors file, or a state_dict from torch.save"
            ) from None
        if not isinstance(tensors, Mapping) or not tensors:
            raise InputError(f"{path}: holds no state_dict; save `model.state_dict()`")
        for key, value in tensors.items():
            if not isinstance(key, str) or not isinstance(value, Tensor):
                raise InputError(f"{path}: its entry '{key}' is no tensor; save `model.state_dict()` alone")
        return cls(tensors, str(path))

    @cached_property
    def are_alike(self) -> bool:
        """Whether there is only one model, as after a run with a server. Counters may differ."""
        first, *others = self._by_node.values() or [{}]
        return all(
            each.keys() == first.keys()
            and all(
                torch.equal(each[name], value) for name, value in first.items() if value.is_floating_point()
            )
            for each in others
        )

    def state(self, node: str) -> State:
        if node in self._by_node:
            return self._shared | self._by_node[node]
        if not self.are_alike:
            names = ", ".join(list(self._by_node)[:4])
            raise InputError(
                f"{self.source}: has no model of node {node}, but {len(self._by_node)} others ({names})"
            )
        return self._shared | next(iter(self._by_node.values()), {})

    def matched(self, node: str, module: nn.Module) -> dict[Tensor, Tensor]:
        """The saved values of the module's tensors. Frozen parameters may be missing, as with LoRA."""
        own, state = module.state_dict(keep_vars=True), self.state(node)
        for name, value in state.items():
            if name not in own:
                raise InputError(f"{self.source}: has {name}, which the model does not have")
            if value.shape != own[name].shape:
                raise InputError(
                    f"{self.source}: its {name} has shape {list(value.shape)}, "
                    f"and the model's has {list(own[name].shape)}"
                )
        values = {own[name]: value.detach().to(own[name]) for name, value in state.items()}
        for name, tensor in own.items():
            if (
                isinstance(tensor, Tensor)
                and tensor not in values
                and (tensor.requires_grad or not isinstance(tensor, nn.Parameter))
            ):
                raise InputError(f"{self.source}: lacks the model's {name}")
        return values

    def load_into(self, module: nn.Module, node: str) -> nn.Module:
        for tensor, value in self.matched(node, module).items():
            tensor.detach().copy_(value)
        return module

    def start_of(self, node: str, flat: FlatModule) -> tuple[Tensor, Tensor]:
        """The node's vector and its counters. All else must be as `flat` has it, since nodes share that."""
        values = self.matched(node, flat.module)
        travelling, counters = (
            [values.pop(each) for each in part.values()] for part in (flat.travelling, flat.counters)
        )
        for name, tensor in flat.module.state_dict(keep_vars=True).items():
            if tensor in values and name not in self._shared and not torch.equal(values[tensor], tensor):
                raise InputError(
                    f"{self.source}: its nodes differ in {name}, which is not trained, and so is shared"
                )
        return torch.cat([each.flatten() for each in travelling]), torch.cat(
            [each.flatten() for each in counters] or [flat.counter_vector()]
        )
