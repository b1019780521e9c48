import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dflsim.report.statistics import mean_curve, mean_over_seeds, paired_difference


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2, 30), st.integers(0, 1000))
def test_paired_interval_is_that_of_a_paired_t_test_in_any_order_of_seeds(seeds, key):
    first, second = map(pd.Series, np.random.default_rng(key).normal(size=(2, seeds)))
    mean = paired_difference(first, second[::-1])
    expected = stats.ttest_rel(first, second).confidence_interval(0.95)
    assert (mean.value - mean.margin, mean.value + mean.margin) == pytest.approx(tuple(expected))


def test_margin_matches_the_printed_t_table():
    assert mean_over_seeds([1, 2, 3]) == pytest.approx((2, 4.303 / 3**0.5, 3), rel=1e-3)


def test_one_seed_has_no_interval_and_none_has_no_mean():
    assert mean_over_seeds([0.5]) == pytest.approx((0.5, np.nan, 1), nan_ok=True)
    assert mean_over_seeds([]) == pytest.approx((np.nan, np.nan, 0), nan_ok=True)


def test_seeds_without_a_partner_are_not_paired():
    mean = paired_difference(pd.Series({0: 1.0, 1: 5.0, 2: 100.0}), pd.Series({1: 3.0, 0: 0.0, 7: -50.0}))
    assert (mean.value, mean.seeds) == (1.5, 2)


@pytest.mark.parametrize("points", [4, 900])
def test_curves_on_different_grids_are_averaged_only_where_all_reach(points):
    short, long = np.linspace(0, 6, points), np.linspace(1, 10, points + 1)
    grid, mean = mean_curve([(short, short), (long, 3 * long)])
    assert (grid[0], grid[-1]) == (1, 6)
    assert mean.value == pytest.approx(2 * grid)
    assert mean.margin == pytest.approx(12.706 * grid, rel=1e-4)
