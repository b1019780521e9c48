"""The models that a run ends with."""

from collections.abc import Mapping

from torch import Tensor, nn

from dflsim.learning.flat import FlatModule


class FinalModels:
    """`vectors` has a row for each distinct model, and `counters` one for each node."""

    def __init__(self, flat: FlatModule, vectors: Tensor, counters: Tensor, rows: Mapping[str, int]) -> None:
        self._vectors, self._counters, self._rows = vectors, counters, dict(rows)
        own = [*flat.travelling.values(), *flat.counters.values()]
        self._shapes, self._travelling = [each.shape for each in own], len(flat.travelling)
        places = {tensor: place for place, tensor in enumerate(own)}
        self._places: dict[str, int] = {}
        self._constants: dict[str, Tensor] = {}
        self._frozen: dict[str, Tensor] = {}
        for name, tensor in flat.module.state_dict(keep_vars=True).items():
            if isinstance(tensor, Tensor) and tensor in places:
                self._places[name] = places[tensor]
            elif isinstance(tensor, nn.Parameter):
                # A frozen tensor that has two names, as tied embeddings have, is kept under the first.
                if not any(tensor is each for each in self._frozen.values()):
                    self._frozen[name] = tensor
            elif isinstance(tensor, Tensor):
                self._constants[name] = tensor.detach().cpu()
        self._frozen = {name: tensor.detach().cpu() for name, tensor in self._frozen.items()}

    def tensors(self, only: str | None = None) -> dict[str, Tensor]:
        """Each node's state_dict under NODE/NAME, but for frozen parameters, which stand once under NAME."""
        tensors, sizes = dict(self._frozen), [shape.numel() for shape in self._shapes]
        for at, (node, row) in enumerate(self._rows.items()):
            if only in (None, node):
                pieces = [
                    *self._vectors[row].split(sizes[: self._travelling]),
                    *(self._counters[at].split(sizes[self._travelling :]) if self._counters.shape[1] else ()),
                ]
                own = {name: pieces[place].view(self._shapes[place]) for name, place in self._places.items()}
                tensors |= {f"{node}/{name}": each for name, each in (own | self._constants).items()}
        return tensors
