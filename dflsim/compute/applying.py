"""Runs methods' functions: takes a wave's rows out of the store, and puts the results back."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dflsim.compute.checks import FirstCalls
from dflsim.compute.device import ChunkMasks, Column, Device
from dflsim.compute.plan import RowsOf, Work, task_starts
from dflsim.compute.store import Store
from dflsim.core.framing import Form
from dflsim.core.functions import LINK_SHARES, OWN_STATE, Arrivals, Entries, Function, State
from dflsim.core.noise import Noise, NoiseKey, noise_keys
from dflsim.core.window import Calls, Integers, Terms, Versions
from dflsim.errors import InputError

SHARES = State(LINK_SHARES, 1, torch.float64)

ROWS_OF_WORK = 4
"""A function is taken to make this many whole models for each call, beside its arguments and its state."""

Reader = Callable[[slice], Any]


def applying_work(calls: Calls, store: Store, first_calls: FirstCalls | None) -> Work:
    function, count = calls.function, len(calls.owners)
    held = ROWS_OF_WORK * store.layout.length + sum(state.length for state in function.state)
    costs, reads = np.full(count, 4 * held), []
    for argument in calls.arguments:
        if isinstance(argument, Versions):
            reads.append((np.arange(count), argument.ids))
            costs += 4 * argument.form.length
        elif isinstance(argument, Terms):
            reads.append((argument.operations, argument.models))
            form = argument.framing.form
            costs += (32 if form.sparse else 8) * form.length * argument.counts
    writes = [(store.pool(form), calls.first_outs + at) for at, form in enumerate(function.outputs)]
    prepare = partial(_Application, calls, store, first_calls)
    return Work(
        calls.levels,
        np.zeros(count, np.int64),
        costs,
        store.device.task_bytes,
        reads,
        writes,
        prepare,
        function.scope,
        calls.owners,
    )


class _Application:
    """One function's calls in one window."""

    def __init__(
        self,
        calls: Calls,
        store: Store,
        first_calls: FirstCalls | None,
        order: Integers,
        starts: Integers,
        rows_of: RowsOf,
    ) -> None:
        self._function, self._store, self._first_calls = calls.function, store, first_calls
        function, device = calls.function, store.device
        self._owners = Column(calls.owners[order], device)
        self._states = {
            each.name: store.state(function.scope, each) for each in function.state if each != OWN_STATE
        }
        self._outputs = [
            (store.pool(form), Column(rows_of(calls.first_outs[order] + at), device))
            for at, form in enumerate(function.outputs)
        ]
        self._readers: list[Reader] = []
        for argument in calls.arguments:
            if isinstance(argument, Versions):
                pool, rows = store.pool(argument.form), Column(rows_of(argument.ids[order]), device)
                self._readers.append(lambda span, pool=pool, rows=rows: pool.take(rows.rows(span)))  # type: ignore[misc]
            elif isinstance(argument, Terms):
                self._messages = _Messages(argument.reordered(order), store, starts, rows_of)
                self._readers.append(self._messages.read)
            elif isinstance(argument, list):
                self._readers.append(_noise_reader([argument[at] for at in order.tolist()], device))
            else:
                self._readers.append(Column(argument[order, None], device).__getitem__)

    def __call__(self, span: slice) -> None:
        lent = self._run(span)
        # A card's tensors are copies, or views of the plan.
        if not self._store.device.is_card and any(memory() is not None for memory in lent):
            raise InputError(
                f"the function '{self._function.name}' keeps one of its tensors, whose memory is used again; "
                "put it in its declared state, or keep a clone"
            )

    def _run(self, span: slice) -> list[Any]:
        """Returns weak references to the memory of all that the function was given."""
        function, owners = self._function, self._owners.rows(span)
        given = {name: matrix.take(owners) for name, matrix in self._states.items()}
        state: dict[str, Any] = dict(given)
        if OWN_STATE in function.state:
            state[OWN_STATE.name] = [self._store.own_states[owner] for owner in owners.on_host.tolist()]
        arguments = [read(span) for read in self._readers]
        inputs = list(_values_in(arguments))
        writes_before = [each._version for each in inputs]

        run = function.run if self._first_calls is None else partial(self._first_calls.run, function)
        changed, outputs = run(state, *arguments)

        if [each._version for each in inputs] != writes_before:
            raise InputError(f"the function '{function.name}' changes an argument in place; change a clone")
        _check_results(function, len(owners.on_host), changed, outputs)
        for (pool, rows), output in zip(self._outputs, outputs, strict=True):
            pool.put(rows.rows(span), output)
        if LINK_SHARES in changed:
            self._messages.credit(span, changed[LINK_SHARES])
        # A new state may be a view of another one, which is about to be overwritten.
        several = sum(name in changed and changed[name] is not given[name] for name in given) > 1
        new = {
            name: changed.get(name, given[name]) for name in given if name in changed or given[name]._version
        }
        for name, value in [(name, value.clone() if several else value) for name, value in new.items()]:
            self._states[name].put(owners, value)
        return [weakref.ref(each.untyped_storage()) for each in (*inputs, *given.values())]


def _values_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    """The tensors that may be views of the store."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, Entries):
            yield from (each for each in argument if each is not None)
        elif isinstance(argument, Arrivals):
            yield from (each for each in (argument.indices, argument.padded) if each is not None)


def _check_results(function: Function, owners: int, changed: dict[str, Any], outputs: Sequence[Any]) -> None:
    lengths = {state.name: state.length for state in function.state if state != OWN_STATE}
    if unknown := changed.keys() - lengths.keys() - {LINK_SHARES, OWN_STATE.name}:
        raise InputError(
            f"the function '{function.name}' returns the state '{min(unknown)}' without declaring it"
        )
    if len(outputs) != len(function.outputs):
        raise InputError(
            f"the function '{function.name}' returns {len(outputs)} outputs, not {len(function.outputs)}"
        )
    expected = [(changed[name], Form(length)) for name, length in lengths.items() if name in changed]
    for value, form in [*expected, *zip(outputs, function.outputs, strict=True)]:
        indices, values = value if isinstance(value, Entries) else (None, value)
        tensors = (indices, values) if form.sparse else (values,)
        if not all(isinstance(each, Tensor) and each.shape == (owners, form.length) for each in tensors):
            raise InputError(
                f"the function '{function.name}' must return {'Entries' if form.sparse else 'a tensor'} "
                f"of shape {[owners, form.length]}, with a row for each {function.scope}"
            )


def _noise_reader(given: list[NoiseKey], device: Device) -> Reader:
    nodes, steps = np.array([key[2:] for key in given], np.int64).T
    keys = Column(noise_keys(given[0].seed, given[0].purpose, nodes, steps), device)
    return lambda span: Noise(given[span], keys[span])


class _Messages:
    """An argument that is a list of messages, for all of a window's calls."""

    def __init__(self, terms: Terms, store: Store, starts: Integers, rows_of: RowsOf) -> None:
        device, self._framing = store.device, terms.framing
        self._pool, self._bounds = store.pool(terms.framing.form), terms.bounds.tolist()
        self._rows = Column(rows_of(terms.models), device)
        receivers = np.arange(len(terms.counts)) - task_starts(starts, len(terms.counts))
        self._receivers = Column(receivers.repeat(terms.counts), device)
        self._weights = Column(terms.weights.astype(np.float32), device)
        self._masks = ChunkMasks(terms.masks, terms.framing.chunks, device, torch.float32)
        self._on_links = np.flatnonzero(terms.links >= 0)
        self._links = Column(terms.links[self._on_links], device)
        first_terms = terms.bounds[task_starts(starts, len(terms.counts))].repeat(terms.counts)
        self._places = Column(self._on_links - first_terms[self._on_links], device)
        self._shares = store.state("link", SHARES).tensor.view(-1)

    def _parts(self, span: slice) -> slice:
        return slice(self._bounds[span.start], self._bounds[span.stop])

    def read(self, span: slice) -> Arrivals:
        parts, pool = self._parts(span), self._pool
        rows = self._rows.rows(parts)
        indices = None if pool.indices is None else pool.indices.take(rows)
        return Arrivals(
            self._framing,
            span.stop - span.start,
            self._receivers[parts],
            self._weights[parts],
            self._masks[parts],
            indices,
            pool.values.take(rows),
        )

    def credit(self, span: slice, shares: Tensor) -> None:
        parts = self._parts(span)
        counted = slice(*self._on_links.searchsorted([parts.start, parts.stop]))
        self._shares.index_add_(
            0, self._links[counted], shares.index_select(0, self._places[counted]).double()
        )
