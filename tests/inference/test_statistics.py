"""The statistics, AICc and the history, against R and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.support.fits import answer, fit, polynomial, with_intercept
from tests.support.textbook import WEIGHTS, X, Y, regression

NAMES = ("rss", "residual_sd", "r_squared", "adjusted_r_squared", "aic", "bic")


@pytest.mark.parametrize(
    ("weights", "from_r"),
    [
        (None, [18.48413187, 1.241106088, 0.9807488042, 0.9791445379, 49.6202531, 51.53742508]),
        (WEIGHTS, [20.08480342, 1.293728572, 0.9853328737, 0.9841106132, 47.89259328, 49.80976527]),
    ],
)
def test_statistics_are_those_of_rs_lm(client, weights, from_r):
    reply = fit(client, X, Y, weights=weights)
    counts = {"n": 14, "rank": 2, "degrees_of_freedom": 12}
    expected = dict(zip(NAMES, from_r, strict=True), **counts, rmse=np.sqrt(from_r[0] / 14))
    assert reply["statistics"] == pytest.approx(expected, rel=1e-9)
    assert reply["objective"] == pytest.approx(from_r[0], rel=1e-9)


def test_without_an_intercept_rs_r_squared_is_the_uncentered_one(client):
    model = {"type": "linear", "intercept": False}
    found = fit(client, X, Y, weights=WEIGHTS, model=model)["statistics"]
    variation = WEIGHTS @ (Y - np.average(Y, weights=WEIGHTS)) ** 2
    assert found["uncentered_r_squared"] == pytest.approx(0.9963180449, rel=1e-9)
    assert found["r_squared"] == pytest.approx(1 - 25.29731402 / variation, rel=1e-9)
    assert_allclose([found["aic"], found["bic"]], [49.12287971, 50.40099437], 1e-9)


def test_under_sigma_the_likelihood_has_no_variance_to_estimate(client):
    sigma, design = WEIGHTS**-0.5, with_intercept(X)
    found = fit(client, X, Y, sigma=sigma)["statistics"]
    misfit = -2 * stats.norm.logpdf(Y, design @ regression(design, Y, WEIGHTS).values, sigma).sum()
    assert_allclose([found["aic"], found["bic"]], [misfit + 4, misfit + 2 * np.log(14)], 1e-10)


def test_norms_and_residuals_are_unweighted(client):
    reply = fit(client, X, Y, weights=WEIGHTS, include=["fitted", "residuals"])
    fitted = with_intercept(X) @ regression(with_intercept(X), Y, WEIGHTS).values
    orders = {"l1": 1, "l2": 2, "linf": np.inf}
    norms = {name: np.linalg.norm(Y - fitted, order) for name, order in orders.items()}
    assert reply["residual_norms"] == pytest.approx(norms, rel=1e-10)
    assert_allclose(reply["fitted"], fitted, 1e-12)
    assert_allclose(reply["residuals"], Y - fitted, atol=1e-12)


def test_under_ridge_the_parameters_count_as_the_trace_of_the_hat_matrix(client):
    reply = fit(client, X, Y, penalty={"type": "ridge", "lambda": 50})
    design = with_intercept(X)
    solver = np.linalg.solve(design.T @ design + np.diag([0, 50]), design.T)
    values, spare = solver @ Y, 14 - np.trace(design @ solver)
    squares = np.sum((Y - design @ values) ** 2)
    assert_allclose(reply["coefficients"], values, 1e-10)
    assert reply["statistics"]["degrees_of_freedom"] == pytest.approx(spare, rel=1e-10)
    assert reply["objective"] == pytest.approx(squares + 50 * values[1] ** 2, rel=1e-10)

    candidates = [{"model": "linear", "penalty": {"type": "ridge", "lambda": 50}}]
    (ranked,) = answer(client, "/v1/compare", x=X, y=Y, candidates=candidates)["ranking"]
    likelihood = stats.norm.logpdf(Y, design @ values, np.sqrt(squares / 14)).sum()
    k = 14 - spare + 1
    assert ranked["aicc"] == pytest.approx(-2 * likelihood + 2 * k * 14 / (14 - k - 1), rel=1e-10)


@pytest.mark.parametrize("is_noise_known", [False, True])
def test_aicc_and_akaikes_weights(client, is_noise_known):
    noise = {"sigma": WEIGHTS**-0.5} if is_noise_known else {"weights": WEIGHTS}
    degrees, aicc = (3, 1, 2), []
    for degree in degrees:
        design = np.vander(X - 7, degree + 1)
        found = regression(design, Y, WEIGHTS)
        variance = 1 if is_noise_known else found.squares / 14
        likelihood = stats.norm.logpdf(Y, design @ found.values, np.sqrt(variance / WEIGHTS)).sum()
        k = degree + 1 + (not is_noise_known)
        aicc.append(-2 * likelihood + 2 * k + 2 * k * (k + 1) / (14 - k - 1))
    odds, order = np.exp(-np.array(aicc) / 2), np.argsort(aicc)

    candidates = [{"model": polynomial(degree)} for degree in degrees]
    ranking = answer(client, "/v1/compare", x=X, y=Y, candidates=candidates, **noise)["ranking"]
    assert [ranked["candidate"] for ranked in ranking] == order.tolist()
    assert_allclose([ranked["aicc"] for ranked in ranking], np.sort(aicc), 1e-10)
    assert_allclose([ranked["weight"] for ranked in ranking], odds[order] / odds.sum(), 1e-9)


@pytest.mark.parametrize("steps", [5, 2_500])
def test_the_history_is_the_objective_after_each_step_thinned_to_1000(client, steps):
    design, values, objectives = with_intercept(X), np.zeros(2), []
    for _ in range(steps):
        values = values + 1e-4 * design.T @ (Y - design @ values)
        objectives.append(np.sum((Y - design @ values) ** 2))
    method = {"type": "gradient_descent", "learning_rate": 1e-4, "max_iterations": steps}
    reply = fit(client, X, Y, method=method, include=["history"])
    kept = np.linspace(0, steps - 1, min(steps, 1_000)).round().astype(int)
    assert_allclose(reply["history"], np.array(objectives)[kept], 1e-9)
    assert (reply["iterations"], reply["stop_reason"]) == (steps, "iteration_limit")
    assert not reply["converged"]


def test_the_history_holds_the_penalty_on_a_fixed_value(client):
    options = {"penalty": {"type": "lasso", "lambda": 3}, "parameters": {"x": {"fixed": 2}}}
    reply = fit(client, X, Y, model=polynomial(2), include=["history"], **options)
    values = np.array(reply["coefficients"])
    squares = np.sum((Y - np.vander(X, 3, increasing=True) @ values) ** 2)
    expected = squares + 3 * np.abs(values[1:]).sum()
    assert_allclose([reply["history"][-1], reply["objective"]], expected, 1e-9)
