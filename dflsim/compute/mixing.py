"""Mixes, as one embedding_bag over the store seen as rows of one chunk."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F

from dflsim.compute.store import Store
from dflsim.operations import Mix, Terms


def run_mixes(store: Store, mixes: Sequence[Mix]) -> None:
    """Each chunk of each mix is one bag. It reads only chunks that are used, and copies no model per link."""
    layout, rows = store.layout, store.rows
    chunks = layout.dense.chunks
    terms = Terms(mixes, chunks)
    models = np.array([rows[version] for version in terms.models])[:, None]
    fills = np.array([rows[version] for version in terms.fills])[:, None]
    chunk = np.arange(chunks)
    indices = (fills + terms.arrived * (models - fills)) * chunks + chunk

    # Bags must be contiguous: order the entries by mix, then chunk, then part.
    firsts = np.cumsum(terms.counts) - terms.counts
    offsets = firsts[:, None] * chunks + terms.counts[:, None] * chunk
    places = np.repeat(offsets - firsts[:, None], terms.counts, axis=0) + np.arange(len(models))[:, None]
    ordered_indices, weights = np.empty(indices.size, np.int64), np.empty(indices.size, np.float32)
    ordered_indices[places] = indices
    with np.errstate(over="ignore"):
        weights[places] = terms.weights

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
