"""Surveys, sums, samples and quantiles are those of the whole, however the rows are split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fitd.data.quantiles import weighted_quantile
from fitd.data.survey import Sums, merge_sums, merge_surveys, sums_of, survey
from tests.support.arrays import in_blocks, regression
from tests.support.fits import SEEDS, quick

BLOCKS = st.integers(1, 5)


@quick(20)
@given(SEEDS, st.integers(5, 900), BLOCKS)
def test_a_survey_and_sums_agree_with_numpy(seed, count, blocks):
    random = np.random.default_rng(seed)
    (x, y), weights = regression(random, count, 3), random.uniform(0.1, 1, count)
    rows = in_blocks(x, y, weights, blocks)
    found = rows.reduce(survey, merge_surveys)
    assert_allclose([found.low, found.high, found.mean], [x.min(0), x.max(0), x.mean(0)])
    assert (found.size, found.y_low, found.y_high) == (count, y.min(), y.max())
    assert_allclose([found.y_mean, found.weight], [np.average(y, weights=weights), weights.sum()])
    sums = Sums(*rows.reduce(lambda block: sums_of(block.y, block.weights), merge_sums))
    assert_allclose(
        [sums.absolute, sums.squares, sums.weighted_squares, sums.largest],
        [abs(y).sum(), y @ y, weights @ y**2, abs(y).max()],
    )


@quick(30)
@given(SEEDS, st.sampled_from([9, 9_000]), st.floats(0.001, 0.999), st.booleans(), BLOCKS)
@pytest.mark.parametrize("guess", [None, (-0.5, 0.5)])
def test_a_weighted_quantile_agrees_with_numpy(guess, seed, count, level, ties, blocks):
    random = np.random.default_rng(seed)
    y, weights = random.normal(size=count).round(0 if ties else 15), random.pareto(2, count)
    found = weighted_quantile(in_blocks(y[:, None], y, weights, blocks), level, guess)
    assert found == np.quantile(y, level, weights=weights, method="inverted_cdf")


@pytest.mark.parametrize("count", [10, 5_000])
def test_an_even_split_gives_the_midpoint(count):
    y = np.random.default_rng(0).normal(size=count)
    assert weighted_quantile(in_blocks(y[:, None], y, np.full(count, 0.1)), 0.5) == np.median(y)


def test_a_sample_is_even_and_does_not_depend_on_the_blocks():
    y = np.arange(10_000.0)
    whole, split = (in_blocks(y[:, None], y, y, blocks).sample(100).y for blocks in (1, 7))
    assert_array_equal(whole, split)
    assert_array_equal(whole // 100, np.arange(100))
    assert len(set(whole % 100)) > 50
