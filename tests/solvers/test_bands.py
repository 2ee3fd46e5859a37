"""B-splines and banded least squares on arrays, against SciPy and dense algebra."""

import numpy as np
import pytest
from hypothesis import given
from scipy.interpolate import BSpline

from fitd.solvers.linalg import bands
from fitd.solvers.linear import bsplines
from tests.support.fits import SEEDS, quick


def problem(seed, rows=60):
    random = np.random.default_rng(seed)
    knots = bsplines.with_ends(np.append(0, np.cumsum(10 ** random.uniform(-2, 0, 9))))
    x = random.uniform(0, knots[-1], rows)
    design = BSpline.design_matrix(x, knots, 3).toarray()
    return knots, x, random.standard_normal(rows), 10 ** random.uniform(-3, 3, rows), design


def band_of(knots, x, y, weights):
    return bands.Band(*bands.reduce_rows(*bsplines.locate(knots, x), y, weights, len(knots) - 4))


@given(SEEDS)
@quick(15)
def test_merged_bands_have_the_gram_matrix_of_all_the_rows(seed):
    knots, x, y, weights, design = problem(seed)
    parts = [band_of(knots, x[own], y[own], weights[own]) for own in (slice(7), slice(7, None))]
    band, columns = bands.merge_bands(*parts), np.column_stack([design, y])
    gram = columns.T * weights @ columns
    np.testing.assert_allclose(band.factor().T @ band.factor(), gram, atol=1e-12 * gram.max())
    np.testing.assert_allclose(bands.gram_sums(band.rows), weights @ design, atol=1e-9)


@given(SEEDS)
@quick(15)
def test_the_rows_of_the_roughness_integrate_the_square_of_the_second_derivative(seed):
    knots, _, y, _, _ = problem(seed)
    values, breaks = y[: len(knots) - 4], knots[3:-3]
    at_knots, rows = bsplines.curvatures(knots)
    bends = BSpline(knots, values, 3)(breaks, 2)
    np.testing.assert_allclose(bands.spread(at_knots, len(values) - 1) @ np.diff(values), bends)
    integral = np.diff(breaks) @ (bends[1:] ** 2 + bends[1:] * bends[:-1] + bends[:-1] ** 2) / 3
    found = bands.spread(rows, len(values) - 1) @ np.diff(values)
    assert found @ found == pytest.approx(integral, rel=1e-10)


def test_each_penalty_gives_the_squares_and_the_determinant_of_a_dense_solve():
    knots, x, y, weights, design = problem(0)
    size, strengths = design.shape[1], np.geomspace(1e-3, 1e3, bands.LANES + 3)
    penalty = np.zeros((size, bands.ROW_LENGTH))
    penalty[:-2, :4] = 1, 1, -2, 1
    second_differences = np.diff(np.eye(size), 2, axis=0)
    found = bands.penalised(band_of(knots, x, y, weights), penalty, strengths)
    for strength, squares, log_determinant in zip(strengths, *found, strict=True):
        gram = design.T * weights @ design + strength * second_differences.T @ second_differences
        best = np.linalg.solve(gram, design.T @ (weights * y))
        assert squares == pytest.approx(weights * y @ (y - design @ best), rel=1e-8)
        assert log_determinant == pytest.approx(np.linalg.slogdet(gram)[1], abs=1e-7)


def test_a_row_beyond_the_band_is_refused():
    with pytest.raises(ValueError, match="shapes"):
        bands.reduce_rows(np.array([2]), np.ones((4, 1)), np.ones(1), np.ones(1), 5)
