"""Mixes, as one embedding_bag over the models seen as rows of one chunk.

Each chunk of each mix is one bag. It reads only the chunks that are used, and copies no model for a link.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from dflsim.compute.device import ChunkMasks, Column
from dflsim.compute.plan import RowsOf, Work, task_starts
from dflsim.compute.store import Store
from dflsim.core.window import NONE, Integers, Mixes


def mixing_work(mixes: Mixes, store: Store) -> Work:
    terms, count = mixes.terms, len(mixes.outs)
    statistics = mixes.statistics if store.layout.statistics else np.full(count, NONE)
    operations = terms.operations
    return Work(
        mixes.levels,
        kinds=(statistics != NONE).astype(np.int64),
        costs=16 * store.layout.length + 32 * terms.framing.chunks * terms.counts,
        budget=store.device.task_bytes,
        reads=[(operations, terms.models), (operations, terms.fills), (np.arange(count), statistics)],
        writes=[(store.models, mixes.outs)],
        prepare=partial(_prepare, mixes._replace(statistics=statistics), store),
    )


def _prepare(
    mixes: Mixes, store: Store, order: Integers, starts: Integers, rows_of: RowsOf
) -> Callable[[slice], None]:
    layout, device, terms, models = (
        store.layout,
        store.device,
        mixes.terms.reordered(order),
        store.models.values,
    )
    chunks, bounds = layout.dense.chunks, terms.bounds.tolist()
    fills = rows_of(terms.fills) * chunks
    fill_rows, model_shifts = Column(fills, device), Column(rows_of(terms.models) * chunks - fills, device)
    masks = ChunkMasks(terms.masks, chunks, device, torch.int64)
    with np.errstate(over="ignore"):
        weights = Column(terms.weights.astype(np.float32), device)
    first_terms = Column(terms.bounds[:-1] - terms.bounds[task_starts(starts, len(order))], device)
    outs, copies_statistics = Column(rows_of(mixes.outs[order]), device), mixes.statistics[order] != NONE
    statistics = Column(rows_of(mixes.statistics[order]), device) if copies_statistics.any() else None
    chunk = torch.arange(chunks, device=device.place)[:, None]
    chunk_rows = models.tensor.view(-1, layout.chunk_length)

    def run(span: slice) -> None:
        parts = slice(bounds[span.start], bounds[span.stop])
        # Bags must be contiguous, so entries are ordered by chunk, then mix, then part.
        sources = (chunk + fill_rows[parts]).addcmul_(masks[parts].T, model_shifts[parts])
        mixed = F.embedding_bag(
            sources.view(-1),
            chunk_rows,
            torch.add(first_terms[span], chunk, alpha=parts.stop - parts.start).view(-1),
            mode="sum",
            per_sample_weights=weights[parts].T.expand(chunks, -1).reshape(-1),
        )
        models.put(outs.rows(span), mixed.view(chunks, -1, layout.chunk_length).transpose(0, 1))
        if statistics is not None and copies_statistics[span.start]:
            models.copy_columns(
                statistics.rows(span), outs.rows(span), slice(layout.parameters, layout.length)
            )

    return run
