"""The keyed noise is as good as a generator's."""

import numpy as np
import pytest
import torch
from scipy import stats

from dflsim.core.noise import as_bernoulli, as_normal, as_uniform, noise_keys, random_bits


def bits(nodes, steps, length, site=0):
    nodes, steps = np.broadcast_arrays(np.atleast_1d(nodes), steps)
    return random_bits(torch.from_numpy(noise_keys(0, "test", nodes, steps)), length, site)


def test_each_law_has_its_distribution():
    drawn = bits(np.arange(20), 0, 10_000)
    assert stats.kstest(as_uniform(drawn).ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(as_normal(drawn).ravel(), "norm").pvalue > 0.001
    assert torch.equal(as_bernoulli(drawn, 0.3), (as_uniform(drawn).double() < 0.3).float())


def test_the_most_extreme_bits_give_finite_numbers():
    extremes = torch.tensor([-(2**31), 2**31 - 1], dtype=torch.int32)
    assert as_normal(extremes).isfinite().all()
    assert as_uniform(extremes).tolist() == [0, 1 - 2**-24]


@pytest.mark.parametrize("varied", ["node", "step", "site", "position"])
def test_neighbouring_draws_are_independent(varied):
    count, length = 40, 20_000
    rows = {
        "node": lambda: bits(np.arange(count), 0, length),
        "step": lambda: bits(0, np.arange(count), length),
        "site": lambda: torch.cat([bits(0, 0, length, site) for site in range(count)]),
        "position": lambda: bits(np.arange(length), 0, count).T,
    }[varied]()
    scores = np.corrcoef(as_uniform(rows))[np.triu_indices(count, 1)] * length**0.5
    assert abs(scores).max() < 4.5
    assert scores.std() == pytest.approx(1, abs=0.1)
