"""Levenberg–Marquardt and Anderson's acceleration, against SciPy and known minima."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

from fitd.formula.binding import bind
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.linalg.triangles import factor_free_columns, solve_least_squares
from fitd.solvers.nonlinear.anderson import Anderson
from fitd.solvers.nonlinear.jacobian import (
    LOWER,
    RIDGE,
    UPPER,
    Stack,
    invert_factors,
    linearise,
    unconstrained,
)
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Stop
from tests.support.arrays import cancelled, control
from tests.support.fits import SEEDS, quick

#: Its parameters are a, c and k, of which the first two are linear.
DECAY = bind("a*exp(-k*sqrt(x))+c", ("x",)).program
TRUTH, Y_SCALE = np.array([5.0, 1.0, 0.8]), 0.25
LINEAR, NONE = np.array([True, True, False]), np.zeros(3, bool)
#: One chunk of rows, and several; in whole vectors, and with padding.
ROWS = st.sampled_from([24, 600, 21, 257])


def decay(params, x):
    return params[0] * np.exp(-params[2] * np.sqrt(x)) + params[1]


def decays(seed, rows, fits=2):
    random = np.random.default_rng(seed)
    x = np.linspace(0, 30, rows) * random.uniform(0.8, 1.2, (fits, 1))
    y = decay(TRUTH, x) + random.normal(0, 0.1, x.shape)
    units = np.column_stack([np.full(fits, Y_SCALE), y.mean(axis=1)])
    weights = random.uniform(0.2, 1, x.shape)
    return Stack(DECAY, x[..., None], y, weights, units, unconstrained(3, fits))


def residuals(params, stack, fit):
    rows = np.sqrt(stack.weights[fit]) * (stack.y[fit] - decay(params, stack.x[fit, :, 0]))
    return np.append(Y_SCALE * rows, stack.constraints[fit, RIDGE] * params)


@quick(10)
@given(SEEDS, ROWS)
def test_the_factor_is_that_of_the_jacobian(seed, rows):
    stack = decays(seed, rows)
    factors, sums = linearise(*stack[:5], np.tile(TRUTH, (2, 1)))
    roots, errors, _ = invert_factors(factors)
    for fit, (x, y, w) in enumerate(zip(stack.x[..., 0], stack.y, stack.weights, strict=True)):
        slopes = [decay(TRUTH + 1e-30j * unit, x).imag / 1e-30 for unit in np.eye(3)]
        matrix = Y_SCALE * np.array([*slopes, y - decay(TRUTH, x)])
        moments, r = matrix * w @ matrix.T, matrix[-1]
        assert_allclose(factors[fit].T @ factors[fit], moments, rtol=1e-10, atol=1e-13)
        covariance = np.linalg.inv(moments[:3, :3])
        assert_allclose(roots[fit] @ roots[fit].T, covariance, rtol=1e-9)
        assert_allclose(errors[fit] ** 2, covariance.diagonal(), rtol=1e-9)
        variation = w @ (Y_SCALE * (y - y.mean())) ** 2
        assert_allclose(sums[fit], [abs(r).sum(), r @ r, w @ r**2, variation, abs(r).max()])


@quick(8)
@given(SEEDS, ROWS)
@pytest.mark.parametrize("solved", [NONE, LINEAR], ids=["plain", "projected"])
@pytest.mark.parametrize(
    "constraint",
    [(RIDGE, 0, 0.0), (RIDGE, 0, 0.05), (UPPER, 0, 4.5), (LOWER, 1, 1.2), (UPPER, 2, 0.6)],
)
def test_each_start_of_each_fit_reaches_scipys_minimum(solved, constraint, seed, rows):
    stack = decays(seed, rows)
    kind, parameter, value = constraint
    stack.constraints[:, kind, parameter] = value
    starts = np.tile([[1.0, 2.0, 0.3], [9.0, 0.0, 1.2]], (2, 1, 1))
    found = minimise(stack, starts, solved, control(keep_history=True))
    assert (found.stop == Stop.CONVERGED).all() and found.iterations.max() < 25
    for fit, solution in enumerate(found.solutions()):
        bounds = stack.constraints[fit, [LOWER, UPPER]]
        tight = {"xtol": 1e-15, "ftol": None, "gtol": None}
        expected = least_squares(residuals, [4, 1.5, 0.5], "cs", bounds, args=(stack, fit), **tight)
        assert_allclose(found.params[fit], [expected.x] * 2, rtol=1e-6)
        assert_allclose([*found.cost[fit], solution.history[-1]], 2 * expected.cost, rtol=1e-10)


@quick(10)
@given(SEEDS, ROWS)
def test_screening_solves_the_linear_parameters_and_picks_the_best_start(seed, rows):
    stack, rates = decays(seed, rows, fits=1), [9.0, 0.7, 0.01]
    starts = np.array([[[3.0, 3.0, rate] for rate in rates]])
    screened = minimise(stack, starts, LINEAR, control(max_iterations=0))
    root = Y_SCALE * np.sqrt(stack.weights[0])
    for params, cost, rate in zip(screened.params[0], screened.cost[0], rates, strict=True):
        design = np.column_stack([decay([1, 0, rate], stack.x[0, :, 0]) * root, root])
        linear, (squares,), _, _ = np.linalg.lstsq(design, stack.y[0] * root)
        assert_allclose([*params, cost], [*linear, rate, squares], rtol=1e-9)
    best = minimise(stack, starts, LINEAR, control(max_iterations=1), best_only=True)
    alone = minimise(stack, starts[:, 1:2], LINEAR, control(max_iterations=1))
    assert_allclose(best.params, alone.params, rtol=1e-12)


@quick(30)
@given(SEEDS)
def test_the_free_columns_of_a_factor_solve_as_lstsq_does(seed):
    random = np.random.default_rng(seed)
    rows, active = random.standard_normal((12, 7)), random.random(6) < 0.4
    rows[:, 4] = 2 * rows[:, 1]
    free = ~active
    free[4] &= active[1]
    out, params = np.empty((7, 7)), np.empty(6)
    removable = factor_free_columns(np.linalg.qr(rows, "r"), active, out, np.empty(6))
    solve_least_squares(out, params)
    design, expected = rows[:, :6], np.zeros(6)
    expected[free] = np.linalg.lstsq(design[:, free], rows[:, 6])[0]
    assert (active == ~free).all()
    assert_allclose(params, expected, atol=1e-10)
    assert removable == pytest.approx(((design @ expected) ** 2).sum())


def test_a_stack_says_why_it_stopped_early():
    stack, starts = decays(0, 24, fits=1), np.array([[[1.0, 2.0, 0.1], [1.0, 1.0, -1e6]]])
    found = minimise(stack, starts, NONE, control(max_iterations=2))
    assert found.stop.tolist() == [[Stop.ITERATION_LIMIT, Stop.STALLED]]
    assert found.iterations.tolist() == [[2, 0]] and found.cost[0, 1] == np.inf
    assert (minimise(stack, starts, NONE, cancelled()).stop == Stop.TIME_LIMIT).all()
    with pytest.raises(ValueError, match="shapes"):
        minimise(stack, starts[..., :2], NONE, control())


def by_passes(function, start, **settings):
    """Minimise ‖function‖², with derivatives by the complex step."""

    def factor_at(params):
        slopes = [function(params + 1e-40j * unit).imag / 1e-40 for unit in np.eye(len(start))]
        return squared(triangle(np.column_stack([*slopes, -function(params)])))

    free = np.full(len(start), np.inf)
    return solve_by_passes(factor_at, np.array(start), -free, free, control(**settings))


def rosenbrock(p):
    return np.array([10 * (p[1] - p[0] ** 2), 1 - p[0]])


@quick(15)
@given(st.integers(-20, 20), st.integers(-20, 20))
def test_rosenbrocks_valley_takes_the_same_steps_in_any_units(first, second):
    units = np.ldexp(1.0, [first, second])
    plain = by_passes(rosenbrock, [-1.2, 1.0])
    found = by_passes(lambda p: rosenbrock(p / units), units * [-1.2, 1.0])
    assert found.stop == Stop.CONVERGED and found.iterations == plain.iterations < 40
    assert_allclose(found.params / units, 1, rtol=1e-12)
    assert (np.diff(found.history) <= 0).all()


def test_large_residuals_converge_faster_than_gauss_newton_could():
    # Near the minimum at zero, Gauss–Newton multiplies the error by 0.9 at each step.
    found = by_passes(lambda p: np.array([p[0] + 1, 0.9 * p[0] ** 2 + p[0] - 1]), [1.0])
    assert found.stop == Stop.CONVERGED and found.iterations < 30
    assert abs(found.params[0]) < 1e-9


def test_a_minimum_at_infinity_is_not_called_converged():
    found = by_passes(lambda p: np.array([1 + 1 / p[0], 1.0]), [1.0])
    assert found.stop == Stop.STALLED and found.iterations < 200


@quick(15)
@given(SEEDS)
def test_anderson_solves_a_slow_linear_iteration_in_a_few_steps(seed):
    random = np.random.default_rng(seed)
    rates, fixed = np.array([0.9, 0.7, 0.3]), random.uniform(1, 2, 3)
    point, anderson = np.zeros(3), Anderson()
    for _ in range(12):
        step = (1 - rates) * (fixed - point)
        point = point + step + anderson.leap(step, step, near=True)
    assert_allclose(point, fixed, rtol=1e-8)
    assert not anderson.leap(step, step, near=False).any()
