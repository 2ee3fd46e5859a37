"""The lasso, the elastic net and bounds, against their optimality conditions and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from fitd.solvers.linear.coordinate_descent import Path, solve_coordinate_descent
from fitd.solvers.linear.reduced import LeastSquares
from fitd.solvers.nonlinear.marquardt import solve_marquardt
from fitd.solvers.solution import Stop
from tests.support.arrays import cancelled, control, regression, some_bounds
from tests.support.fits import SEEDS, quick


def problem_of(random, rows, size, lasso, correlation=5.0, bounded=True):
    design, target = regression(random, rows, size, correlation)
    bounds = some_bounds(random, size) if bounded else np.outer([-np.inf, np.inf], np.ones(size))
    return LeastSquares(design, target, *bounds, lasso * random.random(size), *np.zeros((2, size)))


def steepest_fall(problem, params, lasso, ridge=0.0):
    """The objective's steepest slope down along a feasible coordinate, over the gradient's size."""
    assert (problem.lower <= params).all() and (params <= problem.upper).all()
    gradient = 2 * (ridge * params - problem.residual(params) @ problem.design)
    up = np.where(params < problem.upper, gradient + np.where(params < 0, -lasso, lasso), 0)
    down = np.where(params > problem.lower, -gradient + np.where(params > 0, -lasso, lasso), 0)
    return -min(up.min(), down.min()) / np.abs(problem.target @ problem.design).max()


@quick(60)
@given(SEEDS, st.integers(3, 40), st.integers(1, 40), st.sampled_from([0.01, 1.0, 30.0]))
def test_the_lasso_is_optimal_for_tall_and_wide_designs(seed, rows, size, lasso):
    problem = problem_of(np.random.default_rng(seed), rows, size, lasso)
    found = solve_coordinate_descent(problem, np.zeros(size), control(keep_history=True))
    assert found.stop == Stop.CONVERGED
    assert steepest_fall(problem, found.params, problem.lasso) < 1e-11
    assert found.history[-1] == pytest.approx(problem.objective(found.params))
    assert (np.diff(found.history) <= 1e-12 * found.history[0]).all()
    # Sweeps alone would need thousands on such correlated columns.
    assert found.iterations < 200


@quick(30)
@given(SEEDS, st.integers(3, 40), st.integers(1, 90), st.sampled_from([1e-6, 0.1, 30.0]))
def test_the_elastic_net_is_optimal_from_any_start(seed, rows, size, ridge):
    random = np.random.default_rng(seed)
    problem = problem_of(random, rows, size, 1.0)._replace(ridge=ridge * random.random(size))
    start = random.standard_normal(size).clip(problem.lower, problem.upper)
    found = solve_coordinate_descent(problem, start, control())
    assert found.stop == Stop.CONVERGED
    assert steepest_fall(problem, found.params, problem.lasso, problem.ridge) < 1e-11


@quick(20)
@given(SEEDS)
def test_repeated_columns_leave_their_weight_on_the_cheaper(seed):
    problem = problem_of(np.random.default_rng(seed), 20, 4, 1.0, bounded=False)
    problem.design[:, 3], problem.lasso[3] = problem.design[:, 0], problem.lasso[0] * 1.0001
    found = solve_coordinate_descent(problem, np.ones(4), control())
    assert found.params[3] == 0 and found.iterations < 100
    assert steepest_fall(problem, found.params, problem.lasso) < 1e-11


@quick(30)
@given(SEEDS, st.integers(1, 12))
@pytest.mark.parametrize("solve", [solve_coordinate_descent, solve_marquardt])
def test_bounded_least_squares_agrees_with_scipy(solve, seed, size):
    problem = problem_of(np.random.default_rng(seed), 30, size, 0.0)
    expected = lsq_linear(*problem[:2], (problem.lower, problem.upper), "bvls", tol=1e-14).x
    assert_allclose(solve(problem, np.zeros(size), control()).params, expected, atol=1e-9)


@quick(8)
@given(SEEDS)
@pytest.mark.parametrize("shape", [(40, 8), (60, 45), (15, 200)])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_each_point_of_a_path_is_optimal(shape, ridge, seed):
    problem = problem_of(np.random.default_rng(seed), *shape, 1.0, correlation=1.0)
    weights = [problem.lasso + 0.5, np.full(shape[1], ridge)]
    penalties = np.multiply.outer(np.geomspace(300, 0.3, 25), weights)
    path = Path(problem).follow(penalties, control())
    for params, penalty in zip(path, penalties, strict=True):
        assert steepest_fall(problem, params, *penalty) < 1e-10


def test_it_says_why_it_stopped_early():
    problem, start = problem_of(np.random.default_rng(0), 30, 10, 1.0), np.zeros(10)
    limited = solve_coordinate_descent(problem, start, control(max_iterations=1))
    assert (limited.stop, limited.iterations) == (Stop.ITERATION_LIMIT, 1)
    assert solve_coordinate_descent(problem, start, cancelled()).stop == Stop.TIME_LIMIT
    assert not start.any()
