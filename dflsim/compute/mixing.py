"""Mixes, as one embedding_bag over the store seen as rows of one chunk."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F

from dflsim.compute.store import Store
from dflsim.core.operations import Mix, Terms


def run_mixes(store: Store, terms: Terms, mixes: Sequence[Mix]) -> None:
    """Each chunk of each mix is one bag. It reads only chunks that are used, and copies no model per link."""
    layout, numbers = store.layout, np.array([mix.number for mix in mixes])
    chunks, counts = layout.dense.chunks, terms.counts[numbers]
    firsts = np.cumsum(counts) - counts
    within = np.arange(counts.sum()) - firsts.repeat(counts)
    parts = terms.firsts[numbers].repeat(counts) + within
    models, fills = (store.rows_of(ids[parts].tolist())[:, None] for ids in (terms.models, terms.fills))
    chunk = np.arange(chunks)
    indices = (fills + terms.arrived[parts] * (models - fills)) * chunks + chunk

    # Bags must be contiguous: order the entries by mix, then chunk, then part.
    offsets = firsts[:, None] * chunks + counts[:, None] * chunk
    places = offsets.repeat(counts, axis=0) + within[:, None]
    ordered_indices, weights = np.empty(indices.size, np.int64), np.empty(indices.size, np.float32)
    ordered_indices[places] = indices
    with np.errstate(over="ignore"):
        weights[places] = terms.weights[parts]

    mixed = F.embedding_bag(
        store.on_device(ordered_indices),
        store.matrix.view(-1, layout.chunk_length),
        store.on_device(offsets.ravel()),
        mode="sum",
        per_sample_weights=store.on_device(weights),
    ).view(len(mixes), -1)
    if layout.statistics:
        for row, mix in enumerate(mixes):
            if mix.statistics is not None:
                mixed[row, layout.parameters : layout.length] = store.vector(mix.statistics)[
                    layout.parameters :
                ]
    store.scatter([mix.out for mix in mixes], mixed)
