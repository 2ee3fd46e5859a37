"""The lasso and the elastic net where the columns nearly cancel."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from scipy.optimize import linprog

from fitd.estimation.whitening import within_reach
from tests.support.fits import codes, fit, polynomial, refusal, with_intercept

#: Each loss, with what a unit of residual costs above the curve and below it.
LOSSES = [("l1", 1, 1), ({"type": "quantile", "tau": 0.8}, 0.8, 0.2), ("linf", 1, 1)]


def wave(low=30, high=40):
    random = np.random.default_rng(1)
    t = np.sort(random.uniform(0, 1, 40))
    return low + (high - low) * t, np.sin(9 * t) + 0.05 * random.standard_normal(40)


def chebyshev(x, degree):
    """A well-conditioned design, and the matrix that turns its coefficients into raw ones."""
    basis = [Chebyshev.basis(k, [x.min(), x.max()]) for k in range(degree + 1)]
    raw = np.zeros((degree + 1, degree + 1))
    for k, term in enumerate(basis):
        raw[: k + 1, k] = term.convert(kind=Polynomial).coef
    return np.column_stack([term(x) for term in basis]), raw


def lower_bound(design, raw, y, loss, lasso, ridge, values):
    """The minimum by HiGHS on such a design, with the ridge replaced by its tangent at `values`.
    No objective is below that, and the minimum's equals it."""
    (name, above, below), count = loss, len(y)
    raw, values = raw[1:], values[1:]
    norms = np.linalg.norm(raw, axis=1)
    rows, target = np.vstack([design, raw / norms[:, None]]), np.append(y, 0 * norms)
    slack, costs = np.eye(len(rows)), np.append(np.ones(count), lasso * norms)
    if name == "linf":
        slack[:count, 0] = 1
        slack, costs = (np.delete(each, np.s_[1:count], -1) for each in (slack, costs))
    up, down = (np.append(np.full(count, cost), 0 * norms + 1) for cost in (above, below))
    found = linprog(
        np.append(2 * ridge * values @ raw, costs),
        np.block([[-up[:, None] * rows, -slack], [down[:, None] * rows, -slack]]),
        np.append(-up * target, down * target),
        bounds=(None, None),
    )
    return found.fun - ridge * values @ values


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("kind", "ratio"), [("lasso", 1.0), ("elastic_net", 0.5)])
@pytest.mark.parametrize(("degree", "strength"), [(6, 1e-13), (9, 1e-16), (10, 1e-26)])
def test_a_faint_penalty_reaches_its_minimum(client, loss, kind, ratio, degree, strength):
    x, y = wave()
    penalty = {"type": kind, "lambda": strength}
    reply = fit(client, x, y, model=polynomial(degree), loss=loss[0], penalty=penalty)
    values = np.array(reply["coefficients"])
    lasso, ridge = strength * ratio, strength * (1 - ratio)
    lowest = lower_bound(*chebyshev(x, degree), y, loss, lasso, ridge, values)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(lowest, rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("kind", "ratio"), [("lasso", 1.0), ("elastic_net", 0.5), ("ridge", 0.0)])
@pytest.mark.parametrize(("gap", "strength"), [(2.0**-24, 1e-18), (2.0**-38, 1e-28)])
def test_nearly_equal_columns_reach_their_minimum(client, loss, kind, ratio, gap, strength):
    random = np.random.default_rng(2)
    apart = random.integers(-64, 64, (25, 4)) / 32  # So few digits that x is exact.
    mixing = np.diag([1, 1, gap, gap, gap])
    mixing[1, 2:] = 1
    x = (with_intercept(apart) @ mixing)[:, 1:]
    y = apart.sum(axis=1) + 0.1 * random.standard_normal(25)
    reply = fit(client, x, y, loss=loss[0], penalty={"type": kind, "lambda": strength})
    values = np.array(reply["coefficients"])
    lasso, ridge = strength * ratio, strength * (1 - ratio)
    raw = np.linalg.inv(mixing)
    lowest = lower_bound(with_intercept(apart), raw, y, loss, lasso, ridge, values)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(lowest, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("strength", [1e-11, 1e-14, 1e-28])
def test_wide_data_get_the_exact_fit_with_the_least_penalty(client, loss, strength):
    random = np.random.default_rng(3)
    x, y = random.standard_normal((6, 13)), random.standard_normal(6)
    reply = fit(client, x, y, loss=loss[0], penalty={"type": "elastic_net", "lambda": strength})
    values = np.array(reply["coefficients"])
    # At this λ the fit is still exact, so it is the same fit, and HiGHS can see its penalty.
    lowest = lower_bound(with_intercept(x), np.eye(14), y, loss, 1e-3, 1e-3, values)
    assert reply["converged"]
    assert with_intercept(x) @ values == pytest.approx(y, abs=1e-12)
    assert abs(values[1:]).sum() + values[1:] @ values[1:] == pytest.approx(1e3 * lowest, rel=1e-4)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
@pytest.mark.parametrize("kind", ["lasso", "elastic_net"])
@pytest.mark.parametrize("degree", [7, 8])  # At 7 there are just five rows for each parameter.
def test_a_robust_fit_with_a_vanishing_penalty_ends_where_it_would_without(
    client, loss, kind, degree
):
    x, y = wave()
    y[5] += 2
    options = {"model": polynomial(degree), "loss": loss}
    reply = fit(client, x, y, penalty={"type": kind, "lambda": 1e-34}, **options)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(fit(client, x, y, **options)["objective"], rel=1e-6)


@pytest.mark.parametrize(
    ("loss", "method"),
    [("l1", "auto"), ("l1", "interior_point"), ("l2", "auto"), ("huber", "auto")],
)
def test_a_minimum_that_rounding_hides_is_not_called_converged(client, loss, method):
    x, y = wave(0, 1)
    x[-1] = 100  # Beside this, the highest powers of the others are lost in rounding.
    options = {"model": polynomial(10), "loss": loss, "method": method}
    reply = fit(client, x, y, penalty={"type": "lasso", "lambda": 1}, **options)
    assert reply["stop_reason"] == "stalled"
    assert codes(reply)[0] == "not_converged"
    assert reply["warnings"][0]["message"].endswith('raise "lambda" with "standardize": true.')
    heavier = {"type": "lasso", "lambda": 1e-2, "standardize": True}
    assert fit(client, x, y, penalty=heavier, **options)["converged"]
    assert fit(client, x, y, penalty="lasso", **options)["converged"]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_response_of_zeros_has_converged(client, loss):
    x = np.random.default_rng(4).standard_normal((24, 6))
    reply = fit(
        client, x, np.zeros(24), loss=loss[0], penalty={"type": "elastic_net", "lambda": 1e-5}
    )
    assert reply["converged"]
    assert reply["coefficients"] == pytest.approx(np.zeros(7), abs=1e-20)


@pytest.mark.parametrize("kind", ["lasso", "elastic_net"])
def test_the_terms_that_a_line_does_not_need_are_exactly_zero(client, kind):
    x, _ = wave()
    y = 2 * x - 50
    y[::7] += 1
    penalty = {"type": kind, "lambda": 1e-6, "standardize": True}
    reply = fit(client, x, y, model=polynomial(4), loss="l1", penalty=penalty)
    assert reply["coefficients"][:2] == pytest.approx([-50, 2])
    assert reply["coefficients"][2:] == [0, 0, 0]


def test_terms_beyond_doubles_are_refused_but_never_chosen(client):
    x, y = wave(100, 101)
    x[-1] = 130
    request = {"x": x, "y": y, "model": polynomial(8), "loss": "l1"}
    faint = {"type": "lasso", "lambda": 1e-26}
    assert "too faint" in refusal(client, penalty=faint, **request)
    assert fit(client, penalty="lasso", **request)["converged"]
    request["model"] = polynomial("auto")
    assert fit(client, penalty=faint, **request)["converged"]


def test_near_planes_that_meet_far_away_are_not_met_together():
    normals = np.array([[1, 0, 0], [1, 1e-9, 0], [0, 0, 1.0]])
    met = within_reach(normals, np.array([1e-12, 1e-10, 2e-10]), np.full(3, 1e-9))
    assert met.tolist() == [True, False, True]
