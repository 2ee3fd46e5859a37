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
