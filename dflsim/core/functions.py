"""Methods on values: pure functions over declared state, which work on a wave of nodes at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dflsim.core.framing import Form, Framing

Tensors = dict[str, Tensor]

Scope = Literal["node", "link", "server"]
"""What owns a row of state. The server is owner 0 of its scope."""


class State(NamedTuple):
    """A vector for each owner, which starts at zero, lasts through the run and is checkpointed."""

    name: str
    length: int
    dtype: torch.dtype = torch.float32


LINK_SHARES = "link shares"
"""A function that returns this among its state gives, for each message in its `Arrivals`, that message's
share of the receiver's new model. The shares add up to the links' `weight`."""

OWN_STATE = State("own state", 0)
"""A function that declares this gets a list under its name: for each owner, a dict to keep tensors in."""


@dataclass(frozen=True)
class Sends:
    """Adds end - start to a share of the unsent updates, and moves the chosen coordinates into a packet.

    The share is the first argument, and the start and the end of the training are the last two.
    """

    remembers: bool
    """Whether what is not chosen stays unsent. Otherwise it is lost."""
    absolute: bool
    """Whether the packet also holds the owner's model."""


@dataclass(frozen=True)
class Merges:
    """Moves the owner's model by gain * sum a change / max(1, sum a), over the entries that arrived."""

    absolute: bool
    """Whether a packet's change is its value less the model's."""
    gain: float = 1.0
    has_divisor: bool = False
    """Whether a number among the arguments, which is at least sum a, stands in for that sum."""


class Aside:
    """Decides where training starts or which coordinates are chosen, and passes no update on."""


@dataclass(frozen=True, eq=False)
class Function:
    """`run(state, *arguments)` returns the state that has changed, and a value for each of `outputs`.

    It runs later, on any thread, for many owners at once, so it may use nothing that changes but its state
    and its arguments. Each tensor has a row for each owner. It may overwrite its state only.

    | Passed to `Program.apply` | Is seen as |
    | --- | --- |
    | a version | a tensor, or `Entries` if it is sparse |
    | a number | a column |
    | `Received` | `Arrivals` |
    | `node.noise(purpose)` | `Noise` |
    """

    name: str
    """Says what its outputs are, and names them in checkpoints."""
    run: Callable[..., tuple[dict[str, Any], Sequence[Any]]]
    outputs: Sequence[Form] = ()
    state: Sequence[State] = ()
    scope: Scope = "node"
    effect: Sends | Merges | Aside | None = None
    """What it does with local updates under sparse messages. Without this, influence is unknown."""


class Entries(NamedTuple):
    """Some coordinates of each row, or all of them in order if `indices` is None."""

    indices: Tensor | None
    values: Tensor

    def add_to(self, vectors: Tensor, scale: float = 1.0) -> Tensor:
        """Changes `vectors` in place."""
        if self.indices is None:
            return vectors.add_(self.values, alpha=scale)
        return vectors.scatter_add_(1, self.indices, self.values if scale == 1 else self.values * scale)


def by_entry(framing: Framing, by_chunk: Tensor) -> Tensor:
    """Repeats each row's number for a chunk over that chunk's entries."""
    sections = [
        by_chunk[:, chunks, None].expand(-1, -1, capacity).flatten(1)[:, :entries]
        for chunks, capacity, entries in framing.sections
    ]
    return sections[0] if len(sections) == 1 else torch.cat(sections, 1)


@dataclass
class Arrivals:
    """The messages of a whole wave, with a row for each message, in the order of their receivers."""

    framing: Framing
    owners: int
    """How many receivers the wave has."""
    receivers: Tensor
    """The row of each message's receiver."""
    weights: Tensor
    """A column of the numbers that came with the messages."""
    chunks: Tensor
    """1 for each chunk that arrived, and 0 for the others."""
    indices: Tensor | None
    padded: Tensor
    """`values`, followed by arbitrary numbers up to the end of a whole model's last chunk."""

    @property
    def values(self) -> Tensor:
        """What was sent, whether or not it arrived."""
        return self.padded[:, : self.framing.form.length]

    @cached_property
    def arrived(self) -> Tensor:
        """1 for each of `values` that the receiver knows, and 0 for the others."""
        entries = by_entry(self.framing, self.chunks)
        return entries if self.framing.decodable is None else self.framing.decodable(entries)

    @cached_property
    def arrived_weights(self) -> Tensor:
        """For each entry, its message's weight if it arrived, and otherwise 0."""
        if self.framing.decodable is not None:
            return self.arrived * self.weights
        return by_entry(self.framing, self.chunks * self.weights)

    def places(self, length: int) -> Tensor:
        """Where each entry of sparse messages belongs in a flattened matrix with a row for each receiver."""
        assert self.indices is not None
        if self.owners > 1:
            return torch.add(self.indices, self.receivers[:, None], alpha=length).flatten()
        return self.indices.flatten()

    def summed(self, by_entry: Tensor, length: int, places: Tensor | None = None) -> Tensor:
        """Adds a number for each entry up, by receiver and coordinate."""
        sums = by_entry.new_zeros(self.owners, length)
        if self.indices is None:
            return sums.index_add_(0, self.receivers, by_entry)
        sums.view(-1).scatter_add_(0, self.places(length) if places is None else places, by_entry.flatten())
        return sums
