"""Gradient descent, against the same rule in NumPy and against SciPy's minimum."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from fitd.solvers.linalg.factors import triangle
from fitd.solvers.linear import descent, momentum
from fitd.solvers.solution import Stop
from tests.support.arrays import control, regression, some_bounds
from tests.support.fits import SEEDS, quick

START = np.zeros(4)


def problem_of(seed, correlation):
    random = np.random.default_rng(seed)
    return *regression(random, 40, 4, correlation), np.array(some_bounds(random, 4))


@quick(10)
@given(SEEDS)
def test_the_textbook_rule_is_that_of_numpy(seed):
    x, y, bounds = problem_of(seed, 1.0)
    batches, expected = descent.Batches.whole(triangle(np.column_stack([x, y]))), START
    stable = descent.largest_stable_rate(batches)
    assert stable == pytest.approx(2 / np.linalg.eigvalsh(x.T @ x)[-1])
    for _ in range(7):
        expected = np.clip(expected + stable / 9 * (y - x @ expected) @ x, *bounds)
    limit = control(max_iterations=7)
    found = descent.descend_textbook(batches, START, bounds, stable / 9, 0, limit)
    assert_allclose(found.params, expected, atol=1e-13)


@quick(15)
@given(SEEDS)
def test_momentum_reaches_the_minimum_by_either_loop(seed):
    x, y, bounds = problem_of(seed, 8.0)
    rest = START, bounds, np.linalg.norm(y), control(keep_history=True)
    compiled = momentum.descend_linear(x, y, *rest)
    by_passes = momentum.descend_by_passes(lambda at: (x, y - x @ at), *rest)
    for found in (compiled, by_passes):
        # Without momentum, columns this correlated take about ten thousand steps.
        assert found.stop == Stop.CONVERGED and len(found.history) == found.iterations < 1_500
        assert_allclose(found.params, lsq_linear(x, y, bounds, "bvls", tol=1e-14).x, atol=1e-9)


@quick(5)
@given(SEEDS)
def test_mini_batches_reach_the_minimum(seed):
    x, y, bounds = problem_of(seed, 0.5)
    rows = np.column_stack([x, y])
    batches = descent.Batches(rows, rows[:0], 8, triangle(rows))
    found = descent.descend_scaled_batches(batches, START, bounds, np.linalg.norm(y), 0, control())
    assert found.stop == Stop.CONVERGED
    assert_allclose(found.params, lsq_linear(x, y, bounds, "bvls", tol=1e-14).x, atol=1e-9)
