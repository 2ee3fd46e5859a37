"""Linear least squares: accuracy in any units, agreement of methods, and the reply's statistics."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.fits import (
    SEEDS,
    codes,
    errors,
    evaluate,
    fit,
    plane,
    polynomial,
    quick,
    refusal,
    with_intercept,
)  # fmt: skip

METHODS = ["normal_equations", "qr", "svd", "levenberg_marquardt", "coordinate_descent"]


def exact(x, y, degree, first=0, ridge=0.0, weights=None):
    """A polynomial's coefficients and fitted values, in 300 digits."""
    with mpmath.workdps(300):
        design = mpmath.matrix([[mpmath.mpf(v) ** k for k in range(first, degree + 1)] for v in x])
        weighted = design.T * mpmath.diag(list(np.ones(len(x)) if weights is None else weights))
        penalty = mpmath.diag([ridge * (k > 0) for k in range(first, degree + 1)])
        solution = (weighted * design + penalty) ** -1 * (weighted * mpmath.matrix(list(y)))
        return [float(v) for v in solution], [float(v) for v in design * solution]


@quick(40)
@given(SEEDS, st.integers(1, 12), st.sampled_from([0, 5, 2e3, 1.7e9]), st.booleans())
def test_polynomials_get_every_digit(client, seed, degree, offset, intercept):
    random = np.random.default_rng(seed)
    x, y = (offset + 50 * random.random(25)) * 10 ** random.uniform(-9, 3), random.random(25)
    weights = random.random(25)
    model = polynomial(degree, intercept=intercept)
    reply = fit(client, x, y, model=model, weights=weights, include=["fitted"])
    coefficients, fitted = exact(x, y, degree, first=int(not intercept), weights=weights)
    np.testing.assert_allclose(reply["coefficients"], coefficients, rtol=2e-15)
    np.testing.assert_allclose(reply["fitted"], fitted, atol=1e-14)
    np.testing.assert_allclose(evaluate(reply["equation"], x=x), fitted, atol=1e-8)


@quick(30)
@given(SEEDS, st.integers(1, 5), st.sampled_from([0, 2e3, 1.7e12]), st.integers(-12, 12))
def test_ridge_is_in_the_callers_units(client, seed, degree, offset, exponent):
    random = np.random.default_rng(seed)
    x, y = offset + 1000 * random.random(15), random.random(15)
    penalty = {"type": "ridge", "lambda": 10.0**exponent}
    reply = fit(client, x, y, model=polynomial(degree), penalty=penalty, include=["fitted"])
    coefficients, fitted = exact(x, y, degree, ridge=10.0**exponent)
    np.testing.assert_allclose(reply["fitted"], fitted, atol=1e-11)
    terms, wanted = np.array([reply["coefficients"], coefficients]) * x[0] ** np.arange(degree + 1)
    np.testing.assert_allclose(terms, wanted, rtol=1e-7, atol=1e-20 * np.abs(wanted).max())


def test_degree_50_keeps_its_rank(client):
    x = np.cos(np.linspace(0, np.pi, 300))
    reply = fit(client, x, np.abs(x), model=polynomial(50), include=["fitted"])
    best = np.polynomial.Chebyshev.fit(x, np.abs(x), 50)(x)
    assert reply["statistics"]["rank"] == 51
    np.testing.assert_allclose(reply["fitted"], best, atol=1e-13)
    np.testing.assert_allclose(evaluate(reply["equation"], x=x), best, atol=1e-10)


@quick(40)
@given(SEEDS, st.integers(-150, 150), st.integers(0, 2**40), st.integers(1, 2))
def test_units_and_order_leave_the_fit_unchanged(client, seed, exponent, shift, degree):
    x, y, random = plane(seed)
    x = np.round(x * 256) / 256  # So that the shift itself rounds nothing.
    options = {"model": polynomial(degree), "include": ["fitted"]}
    fitted = np.array(fit(client, x, y, **options)["fitted"])
    moved, order = x * [10.0 ** (exponent / degree), 1, 1] + [0, shift, 0], random.permutation(30)
    reply = fit(client, moved[order], y[order], **options)
    np.testing.assert_allclose(reply["fitted"], fitted[order], atol=1e-11)


@quick(15)
@given(SEEDS, st.sampled_from(["l2", "l1"]))
def test_a_weight_of_two_is_a_repeated_row(client, seed, loss):
    x, y, random = plane(seed)
    times = random.integers(0, 3, 30)
    repeated = fit(client, x.repeat(times, axis=0), y.repeat(times), loss=loss)
    weighted = fit(client, x, y, weights=times, loss=loss)
    np.testing.assert_allclose(weighted["coefficients"], repeated["coefficients"], atol=1e-8)
    assert weighted["statistics"]["n"] == np.count_nonzero(times)


@quick(15)
@given(SEEDS, st.sampled_from([None, {"type": "ridge", "lambda": 0.7}]))
def test_all_methods_agree(client, seed, penalty):
    x, y, random = plane(seed)
    x = (x + 3) * 10 ** random.uniform(-9, 9, 3)
    wanted = fit(client, x, y, penalty=penalty, include=["fitted"])["fitted"]
    batches = [{"type": "gradient_descent", "batch_size": size} for size in (None, 1, 8)]
    for method in [{"type": name} for name in METHODS] + batches:
        reply = fit(client, x, y, penalty=penalty, method=method, include=["fitted"])
        assert (reply["method"], reply["converged"]) == (method["type"], True)
        np.testing.assert_allclose(reply["fitted"], wanted, atol=1e-8)


def test_many_blocks_give_the_same_as_lapack(client):
    x, y, _ = plane(0, rows=40_000, columns=4)
    wanted = np.linalg.lstsq(with_intercept(x), y)[0]
    for method in ("auto", "qr"):
        reply = fit(client, x, y, method=method)
        np.testing.assert_allclose(reply["coefficients"], wanted, rtol=1e-12)
        residuals = y - with_intercept(x) @ wanted
        norms = [np.linalg.norm(residuals, order) for order in (1, 2, np.inf)]
        np.testing.assert_allclose(list(reply["residual_norms"].values()), norms, rtol=1e-12)


def test_statistics_follow_their_definitions(client):
    x, y, random = plane(1)
    weights, design = random.uniform(0.1, 9, 30), with_intercept(x)
    options = {"include": ["covariance", "diagnostics"], "confidence": 0.9}
    reply = fit(client, x, y, weights=weights, predict={"x": x[:1], "weights": [4]}, **options)
    inverse = np.linalg.inv(design.T * weights @ design)
    values = inverse @ (design.T * weights @ y)
    squares = weights @ (y - design @ values) ** 2
    np.testing.assert_allclose(reply["covariance"], inverse * squares / 26, rtol=1e-10)
    likelihood = stats.norm.logpdf(y, design @ values, np.sqrt(squares / 30 / weights)).sum()
    assert reply["statistics"]["aic"] == pytest.approx(10 - 2 * likelihood)
    margin = stats.t.ppf(0.95, 26) * np.sqrt(
        (design[0] @ inverse @ design[0] + 0.25) * squares / 26
    )
    assert reply["predictions"]["prediction"][0] == pytest.approx(
        design[0] @ values + np.array([-margin, margin])
    )

    without = fit(
        client, x[1:], y[1:], weights=weights[1:], predict={"x": x[:1], "weights": weights[:1]}
    )
    low, high = without["predictions"]["prediction"][0]
    studentized = (y[0] - (low + high) / 2) / ((high - low) / 2 / stats.t.ppf(0.975, 25))
    assert reply["diagnostics"]["studentized_residuals"][0] == pytest.approx(studentized)

    known = fit(client, x, y, sigma=weights**-0.5, **options)
    np.testing.assert_allclose(known["covariance"], inverse, rtol=1e-10)
    likelihood = stats.norm.logpdf(y, design @ values, weights**-0.5).sum()
    assert known["statistics"]["aic"] == pytest.approx(8 - 2 * likelihood)
    high = values[0] + stats.norm.ppf(0.95) * inverse[0, 0] ** 0.5
    assert known["parameters"]["intercept"]["interval"][1] == pytest.approx(high)


def test_dependent_columns_share_and_the_others_keep_their_errors(client):
    x, y, _ = plane(2)
    seconds = 1.7e9 + 100 * x[:, 0]
    columns = {"seconds": seconds, "hours": seconds / 3600, "other": x[:, 1]}
    reply, alone = fit(client, columns, y), fit(client, {"s": seconds, "o": x[:, 1]}, y)
    assert codes(reply) == ["rank_deficient"]
    assert reply["coefficients"][1] == pytest.approx(alone["coefficients"][1] / 2)
    assert errors(reply)[1:] == [None, None, pytest.approx(errors(alone)[2])]
    for method in ("normal_equations", "qr"):
        assert refusal(client, x=columns, y=y, method=method).endswith("svd.")


def test_auto_leaves_the_normal_equations_when_they_would_lose_digits(client):
    x, y, _ = plane(3)
    assert fit(client, x, y)["method"] == "normal_equations"
    x[:, 1] = x[:, 0] + 1e-9 * x[:, 1]
    assert fit(client, x, y)["method"] == "qr"
    assert "qr" in refusal(client, x=x, y=y, method="normal_equations")


def test_terms_of_several_columns_are_named_in_order(client):
    x, y, _ = plane(4, columns=2)
    reply = fit(client, x, y, model=polynomial(2), include=["fitted"])
    assert list(reply["parameters"]) == ["intercept", "x1", "x2", "x1^2", "x1*x2", "x2^2"]
    np.testing.assert_allclose(evaluate(reply["equation"], x1=x[:, 0], x2=x[:, 1]), reply["fitted"])
    clash = {"a": x[:, 0], "a^2": x[:, 1]}
    assert "a^2" in refusal(client, x=clash, y=y, model=polynomial(2))


def test_exact_data_give_exact_zeros(client):
    reply = fit(client, [1, 2, 3, 7], [2, 4, 6, 14], model=polynomial(2))
    assert reply["coefficients"] == [0, 2, 0]
    assert reply["residual_norms"] == {"l1": 0, "l2": 0, "linf": 0}


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_y_scales_everything(client, size):
    x, y, _ = plane(5)
    plain, scaled = fit(client, x, y), fit(client, x, y * size)
    np.testing.assert_allclose(errors(scaled), np.multiply(errors(plain), size), rtol=1e-12)
    assert scaled["statistics"]["r_squared"] == pytest.approx(plain["statistics"]["r_squared"])


def test_a_coefficient_that_overflows_is_refused(client):
    assert "units" in refusal(client, x=[1e-300, 2e-300, 3e-300], y=[1e160, 2e160, 4e160])


def test_the_textbook_rule_is_followed_step_for_step(client):
    x, y, _ = plane(6)
    design, theta, history = with_intercept(x), np.random.default_rng(3).standard_normal(4), []
    for _ in range(25):
        theta = theta - 0.004 * (design.T @ (design @ theta - y) + 2 * theta * [0, 1, 1, 1])
        history.append(((design @ theta - y) ** 2).sum() + 2 * (theta[1:] ** 2).sum())
    method = {"type": "gradient_descent", "learning_rate": 0.004, "max_iterations": 25}
    method |= {"initial": "random", "seed": 3}
    reply = fit(
        client, x, y, method=method, penalty={"type": "ridge", "lambda": 2}, include=["history"]
    )
    np.testing.assert_allclose(reply["coefficients"], theta, rtol=1e-11)
    np.testing.assert_allclose(reply["history"], history, rtol=1e-11)
    assert (reply["stop_reason"], codes(reply)) == ("iteration_limit", ["not_converged"])


def test_stochastic_descent_is_seeded_and_reports_divergence(client):
    x, y, _ = plane(7)
    method = {"type": "gradient_descent", "learning_rate": 0.003, "batch_size": 1}
    first, again, other = (
        fit(client, x, y, method={**method, "seed": s}, include=["history"]) for s in (1, 1, 2)
    )
    assert first == again
    assert first["coefficients"] != other["coefficients"]
    assert len(first["history"]) == 1000
    np.testing.assert_allclose(first["coefficients"], fit(client, x, y)["coefficients"], atol=0.03)
    assert "largest stable rate" in refusal(client, x=x, y=y, method={**method, "learning_rate": 5})


def test_descent_that_finds_its_own_step_never_climbs(client):
    x = np.linspace(1950, 2020, 40)
    reply = fit(
        client,
        x,
        np.sin(x / 9),
        model=polynomial(5),
        method="gradient_descent",
        include=["history"],
    )
    assert reply["converged"]
    assert (np.diff(reply["history"]) <= 1e-12).all()
    wanted = fit(client, x, np.sin(x / 9), model=polynomial(5))["coefficients"]
    np.testing.assert_allclose(reply["coefficients"], wanted, rtol=1e-7)


@pytest.mark.parametrize("degree", [0, 1, 2, 4, 8])
@pytest.mark.parametrize("noise", [0, 1e-9, 0.1])
def test_small_data_get_the_same_reply_in_one_call_as_by_passes(client, monkeypatch, degree, noise):
    random = np.random.default_rng(degree)
    x = random.uniform(-3, 7, 40)
    y = np.polyval(random.standard_normal(degree + 1), x) + noise * random.standard_normal(40)
    options = {
        "model": {"type": "polynomial", "degree": degree},
        "weights": random.uniform(1, 5, 40),
        "include": ["covariance", "diagnostics", "fitted_model"],
    }
    in_one_call = fit(client, x, y, **options)
    monkeypatch.setattr("fitd.models.linear.polynomial.STACK_ROWS", 0)
    assert fit(client, x, y, **options) == in_one_call
