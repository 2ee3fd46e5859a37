"""`x_sigma`, against SciPy on the whole problem, with an unknown for each row."""

import numpy as np
import pytest
from hypothesis import given
from scipy import optimize

from tests.support.fits import SEEDS, answer, errors, fit, polynomial, quick, refusal

TRUE_X = np.linspace(1, 10, 20)
CURVES = {
    "power": ("power", lambda x, p: p[0] * x ** p[1], [2, 1.5]),
    "cubic": (polynomial(3), lambda x, p: np.polyval(p[::-1], x), [3, 2, -1, 0.1]),
    "no-intercept": (polynomial(2, intercept=False), lambda x, p: x * (p[0] + p[1] * x), [1, 0.3]),
    "formula": ("a*sin(b*x)", lambda x, p: p[0] * np.sin(p[1] * x), [5, 0.8]),
}


def line(seed):
    random = np.random.default_rng(seed)
    x_sigma, sigma = random.uniform(0.1, 0.8, (2, 20))
    return random.normal(TRUE_X, x_sigma), random.normal(1 + 2 * TRUE_X, sigma), x_sigma, sigma


@pytest.mark.parametrize(("model", "curve", "truth"), CURVES.values(), ids=CURVES)
def test_it_is_the_minimum_over_the_parameters_and_every_shift(client, model, curve, truth):
    random, size = np.random.default_rng(0), len(truth)
    x, y = random.normal(TRUE_X, 0.15), random.normal(curve(TRUE_X, truth), 0.3)

    def residuals(unknowns):
        params, shifts = unknowns[:size], unknowns[size:]
        return np.append((y - curve(x + shifts, params)) / 0.3, shifts / 0.15)

    best = optimize.least_squares(residuals, [*truth, *0 * x], "cs", xtol=1e-14, ftol=1e-14)
    reply = fit(client, x, y, model=model, sigma=0.3, x_sigma=0.15, include=["residuals"])
    assert reply["coefficients"] == pytest.approx(best.x[:size], rel=1e-6)
    assert reply["objective"] == pytest.approx(2 * best.cost)
    assert reply["tests"]["chi_square"]["statistic"] == pytest.approx(2 * best.cost)
    variances = np.linalg.inv(best.jac.T @ best.jac).diagonal()[:size]
    assert errors(reply) == pytest.approx(np.sqrt(variances), rel=1e-5)
    assert reply["residuals"] == pytest.approx(y - curve(x, reply["coefficients"]))


def hill(x, p):
    return p[0] + (p[1] - p[0]) * x ** p[3] / (x ** p[3] + p[2] ** p[3])


#: The first row's x and y, and the true parameters.
EDGES = {
    "infinite slope": ("power", CURVES["power"][1], (0, 0.15), [1, 0.5]),
    "steeper still": ("power", CURVES["power"][1], (0, 0.03), [1, 0.2]),
    "nearest at the end": ("power", CURVES["power"][1], (0.05, -0.04), [1, 0.5]),
    "dose of 0": ("four_pl", hill, (0, 0.3), [0, 5, 4, 0.7]),
    "flat at a dose of 0": ("four_pl", hill, (0, 0.3), [0, 50, 1.5, 3]),
    "vertex": ("a*x^2+c", lambda x, p: p[0] * x**2 + p[1], (0, 0.3), [10, 0]),
}


@pytest.mark.parametrize(("model", "curve", "first", "truth"), EDGES.values(), ids=EDGES)
def test_a_row_whose_slope_says_nothing_finds_its_nearest_point(client, model, curve, first, truth):
    x = np.array([first[0], 0.7, 1, 1.5, 2, 4, 8, 16, 32])
    y = np.append(first[1], np.random.default_rng(0).normal(curve(x[1:], truth), 0.02))

    def residuals(unknowns):  # The places are fourth powers, which smooths a root at 0.
        params, places = unknowns[: len(truth)], unknowns[len(truth) :] ** 4
        return np.append((y - curve(places, params)) / 0.02, (places - x) / 0.1)

    start = np.append(truth, np.maximum(x, 0.1) ** 0.25)
    best = optimize.least_squares(residuals, start, xtol=1e-14, ftol=1e-14, x_scale="jac")
    reply = fit(client, x, y, model=model, sigma=0.02, x_sigma=0.1)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(2 * best.cost, rel=1e-6)
    assert reply["coefficients"] == pytest.approx(best.x[: len(truth)], rel=1e-4, abs=1e-5)


@quick(15)
@given(SEEDS)
def test_a_line_is_the_same_with_its_axes_swapped(client, seed):
    x, y, x_sigma, sigma = line(seed)
    reply = fit(client, x, y, sigma=sigma, x_sigma=x_sigma, intervals="profile")
    swapped = fit(client, y, x, sigma=x_sigma, x_sigma=sigma, intervals="profile")
    intercept, slope = reply["coefficients"]
    assert swapped["coefficients"] == pytest.approx([-intercept / slope, 1 / slope], 1e-7, 1e-8)
    assert swapped["objective"] == pytest.approx(reply["objective"], rel=1e-10)
    low, high = reply["parameters"]["x"]["interval"]
    assert swapped["parameters"]["x"]["interval"] == pytest.approx([1 / high, 1 / low], rel=1e-5)


def uneven_line(seed):
    """Few rows, whose errors vary a hundredfold and may be as wide as the data."""
    random = np.random.default_rng(seed)
    true_x = random.uniform(1, 10, random.integers(4, 10))
    x_sigma, sigma = 20 * 10 ** random.uniform(-2, 0, (2, len(true_x)))
    return random.normal(true_x, x_sigma), random.normal(1 + 2 * true_x, sigma), x_sigma, sigma


def least_chi_square(x, y, x_sigma, sigma, has_intercept=True):
    """Of lines at 20,000 angles, which is a little above the minimum."""
    slopes = np.tan(np.linspace(-1.5707, 1.5707, 20_000))[:, None]
    weights, misses = 1 / (sigma**2 + (slopes * x_sigma) ** 2), y - slopes * x
    misses -= has_intercept * np.average(misses, 1, weights, keepdims=True)
    return (weights * misses**2).sum(axis=1).min()


@quick(60)
@given(SEEDS)
def test_a_line_with_uneven_errors_is_the_lowest_either_way_round(client, seed):
    x, y, x_sigma, sigma = uneven_line(seed)
    reply = fit(client, x, y, sigma=sigma, x_sigma=x_sigma, intervals="wald")
    swapped = fit(client, y, x, sigma=x_sigma, x_sigma=sigma, intervals="wald")
    assert reply["converged"] and swapped["converged"]
    assert reply["objective"] <= least_chi_square(x, y, x_sigma, sigma) * (1 + 1e-9)
    assert swapped["objective"] == pytest.approx(reply["objective"], rel=1e-8)
    assert swapped["coefficients"][1] == pytest.approx(1 / reply["coefficients"][1], rel=1e-4)


@pytest.mark.parametrize("shared", [[], ["x"], ["intercept", "x"]])
@quick(25)
@given(SEEDS)
def test_lines_that_share_parameters_are_the_lowest_too(client, shared, seed):
    x, y, x_sigma, sigma = uneven_line(seed)
    member = {"x": x, "y": y, "sigma": sigma, "x_sigma": x_sigma}
    members = [member, member | {"y": y + 50 * ("intercept" not in shared)}]
    reply = answer(client, "/v1/fit/batch", datasets=members, shared=shared, intervals="wald")
    assert reply["joint"]["objective"] <= 2 * least_chi_square(x, y, x_sigma, sigma) * (1 + 1e-6)


@pytest.mark.parametrize("model", ["linear", "a+b*x", polynomial(1, intercept=False), "b*x"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-20, 1e30)])
def test_a_line_passes_through_the_vertical_to_its_minimum(client, model, x_unit, y_unit):
    x = np.array([5.33, 6.86, 4.27, 6.85, 5.32, 8.41, 6.42, 9.4]) - 6
    y = np.array([5.4, 9.42, 10.3, 16.25, 12.33, 16.59, 12.64, 19.6]) - 12
    x_sigma = np.array([1.59, 1.39, 0.38, 1.2, 0.77, 0.39, 0.34, 0.31])
    sigma = np.array([1.13, 0.09, 0.05, 0.55, 1.36, 0.45, 1.31, 1.55])
    noise = {"sigma": sigma * y_unit, "x_sigma": x_sigma * x_unit}
    reply = fit(client, x * x_unit, y * y_unit, model=model, **noise)
    least = least_chi_square(x, y, x_sigma, sigma, len(reply["coefficients"]) == 2)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("model", ["linear", "power"])
@quick(8)
@given(SEEDS)
def test_a_tiny_x_sigma_changes_nothing(client, model, seed):
    _, y, _, sigma = line(seed)
    plain = fit(client, TRUE_X, y, model=model, sigma=sigma)
    tiny = fit(client, TRUE_X, y, model=model, sigma=sigma, x_sigma=1e-9)
    assert tiny["coefficients"] == pytest.approx(plain["coefficients"], 1e-8, 1e-9)
    assert errors(tiny) == pytest.approx(errors(plain), rel=1e-8)
    assert tiny["statistics"] == pytest.approx(plain["statistics"], rel=1e-8)


@pytest.mark.parametrize(("x_unit", "y_unit", "origin"), [(1e-20, 1e30, 0), (60, 1e-9, 1.7e9)])
def test_units_do_not_matter(client, x_unit, y_unit, origin):
    x, y, x_sigma, sigma = line(0)
    usual = fit(client, x, y, sigma=sigma, x_sigma=x_sigma)
    other = fit(
        client, origin + x * x_unit, y * y_unit, sigma=sigma * y_unit, x_sigma=x_sigma * x_unit
    )
    assert other["converged"]
    assert other["coefficients"][1] * x_unit / y_unit == pytest.approx(usual["coefficients"][1])
    assert other["objective"] == pytest.approx(usual["objective"])


def test_each_member_of_a_batch_has_its_own_noise(client):
    x, y, x_sigma, sigma = line(1)
    noises = [{}, {"sigma": sigma, "x_sigma": x_sigma}, {"weights": "1/fitted^2"}, {"sigma": 0.5}]
    members = [{"y": y, **noise} for noise in noises]
    results = answer(client, "/v1/fit/batch", x=x, datasets=members)["results"]
    for result, noise in zip(results, noises, strict=True):
        assert result["fit"] == fit(client, x, y, **noise)


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"sigma": None}, "Send those as sigma"),
        ({"x_sigma": [1, -1, 1]}, "x_sigma[1] is negative"),
        ({"x_sigma": [1, None, 1]}, "x_sigma[1] is missing"),
        ({"x": [[1, 2], [2, 1], [3, 5]]}, "one column"),
        ({"loss": "huber"}, "not huber"),
        ({"method": "qr"}, "irls"),
    ],
)
def test_refusals(client, request_, words):
    usual = {"x": [1, 2, 3], "y": [1, 2, 4], "sigma": 1, "x_sigma": 1}
    assert words in refusal(client, **usual | request_)
