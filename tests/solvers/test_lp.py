"""Quantile and minimax solvers, against HiGHS and the conditions for a minimum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear

from fitd.solvers.lp.exchange import solve_exchange
from fitd.solvers.lp.interior_point import solve_interior_point
from fitd.solvers.lp.piecewise import Piecewise
from fitd.solvers.lp.smoothing import approach
from fitd.solvers.lp.working_set import solve_minimax, solve_quantile
from fitd.solvers.solution import Stop
from tests.support.arrays import cancelled, control, in_blocks, regression
from tests.support.fits import SEEDS, quick

each_solver = pytest.mark.parametrize("solve", [solve_exchange, solve_interior_point])


def quantile_problem(x, y, weights, tau):
    return Piecewise.empty(x.shape[1]).with_rows(x.T, y, tau * weights, (1 - tau) * weights)


def least_by_highs(problem):
    """From the dual: the largest target · d with columns @ d = linear and −below ≤ d ≤ above."""
    bounds = np.column_stack([-problem.below, problem.above])
    return -linprog(-problem.target, A_eq=problem.columns, b_eq=problem.linear, bounds=bounds).fun


def imbalance(problem, params, tie):
    """How far zero is from being a subgradient, where residuals below `tie` count as zero."""
    residual = problem.target - params @ problem.columns
    on = np.abs(residual) < tie
    rest = problem.linear + 2 * (problem.ridge @ params - problem.ridge_target) @ problem.ridge
    rest -= problem.columns @ np.where(on, 0, np.where(residual > 0, problem.above, -problem.below))
    if on.any():
        bounds = -problem.below[on], problem.above[on]
        rest = lsq_linear(problem.columns[:, on], rest, bounds, "bvls", tol=1e-14).fun
    return np.abs(rest).max()


@each_solver
@quick(40)
@given(SEEDS, st.integers(1, 8), st.floats(0.05, 0.95), st.sampled_from(["plain", "ties", "twin"]))
def test_the_minimum_is_that_of_highs(solve, seed, size, tau, kind):
    random = np.random.default_rng(seed)
    x, y = regression(random, 80, size, correlation=2)
    if kind == "ties":
        x, y = x.round(), y.round()
    if kind == "twin":
        x[:, -1] = x[:, 0]
    problem = quantile_problem(x, y, random.uniform(0.1, 1, 80), tau)
    found = solve(problem, np.zeros(size), control(keep_history=True))
    assert found.stop == Stop.CONVERGED
    assert problem.objective(found.params) == pytest.approx(least_by_highs(problem), rel=1e-9)
    assert len(found.history) == found.iterations < 60
    if found.iterations:
        assert found.history[-1] == pytest.approx(problem.objective(found.params), rel=1e-7)


@each_solver
def test_the_size_of_a_wild_residual_changes_nothing(solve):
    x, y = regression(np.random.default_rng(0), 60, 3)
    fits = []
    for y[7] in (1e3, 1e14):
        fits.append(solve(quantile_problem(x, y, np.ones(60), 0.5), np.zeros(3), control()).params)
    assert_allclose(*fits, rtol=1e-11)


@quick(30)
@given(SEEDS, st.integers(1, 6))
def test_with_a_ridge_zero_is_a_subgradient(seed, size):
    random = np.random.default_rng(seed)
    problem = quantile_problem(*regression(random, 50, size), np.ones(50), 0.3)._replace(
        linear=random.normal(size=size),
        ridge=np.diag(random.uniform(0.3, 3, size)),
        ridge_target=random.normal(size=size),
    )
    found = solve_interior_point(problem, np.zeros(size), control())
    assert found.stop == Stop.CONVERGED and found.iterations < 25
    assert imbalance(problem, found.params, 1e-7) < 1e-6


@each_solver
@pytest.mark.parametrize("rows", [500, 8_000, 60_000])
@pytest.mark.parametrize("tau", [0.5, 0.03])
def test_a_working_set_gives_the_quantile_fit_of_all_the_rows(solve, rows, tau):
    random = np.random.default_rng(rows)
    x = np.column_stack([np.ones(rows), random.standard_t(2, (rows, 2))])
    y = x.sum(axis=1) + random.standard_cauchy(rows) * (1 + np.abs(x[:, 1]))
    weights = random.uniform(0.1, 1, rows)
    found = solve_quantile(in_blocks(x, y, weights), tau, Piecewise.empty(3), solve, control())
    assert found.stop == Stop.CONVERGED
    assert imbalance(quantile_problem(x, y, weights, tau), found.params, 1e-9) < 1e-8


def test_rows_that_a_poor_start_misplaces_are_put_back(monkeypatch):
    monkeypatch.setattr("fitd.solvers.lp.working_set.approach", lambda *given: given[3] + 0.15)
    x, y = regression(np.random.default_rng(1), 8_000, 3)
    rows = in_blocks(x, y, np.ones(8_000))
    found = solve_quantile(rows, 0.5, Piecewise.empty(3), solve_exchange, control())
    assert imbalance(quantile_problem(x, y, np.ones(8_000), 0.5), found.params, 1e-9) < 1e-8


def test_smoothing_comes_close_to_the_minimum():
    x, y = regression(np.random.default_rng(2), 10_000, 3)
    x[:, 0], weights = 1.0, np.ones(10_000)
    exact = solve_exchange(quantile_problem(x, y, weights, 0.3), np.zeros(3), control()).params
    near = approach(in_blocks(x, y, weights), 0.3, Piecewise.empty(3), exact + 0.2, 600, control())
    assert_allclose(near, exact, atol=0.01)


@each_solver
@quick(8)
@given(SEEDS, st.integers(1, 5), st.sampled_from([12, 1_500]))
def test_minimax_agrees_with_highs(solve, seed, size, rows):
    random = np.random.default_rng(seed)
    x, y = regression(random, rows, size)
    weights = random.uniform(0.5, 1, rows)
    found = solve_minimax(in_blocks(x, y, weights), Piecewise.empty(size), solve, control())
    design, level = x * weights[:, None], -np.ones((rows, 1))
    sides = np.block([[design, level], [-design, level]]), np.append(weights * y, -weights * y)
    least = linprog(np.eye(size + 1)[-1], *sides, bounds=(None, None)).fun
    assert np.abs(weights * (y - x @ found.params)).max() == pytest.approx(least, rel=1e-9)


@each_solver
def test_they_say_why_they_stopped_early(solve):
    problem = quantile_problem(*regression(np.random.default_rng(0), 90, 5), np.ones(90), 0.5)
    limited = solve(problem, np.zeros(5), control(max_iterations=2))
    assert (limited.stop, limited.iterations) == (Stop.ITERATION_LIMIT, 2)
    assert solve(problem, np.zeros(5), cancelled()).stop == Stop.TIME_LIMIT


def test_the_exchange_ends_where_its_numbers_have_overflowed():
    x = np.column_stack([np.ones(9), np.arange(9.0) - 4])
    problem = quantile_problem(x, np.full(9, np.nan), np.ones(9), 0.5)
    with np.errstate(all="ignore"):
        found = solve_exchange(problem, np.zeros(2), control())
    assert np.isnan(found.params).all()
