"""The lasso and the elastic net under the piecewise losses, where raw powers of x cancel."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from scipy.optimize import linprog

from fitd.estimation.whitening import within_reach
from tests.support.fits import fit, polynomial, refusal

#: Each loss, with what a unit of residual costs above the curve and below it.
LOSSES = [("l1", 1, 1), ({"type": "quantile", "tau": 0.8}, 0.8, 0.2), ("linf", 1, 1)]


def wave(low=30, high=40):
    random = np.random.default_rng(1)
    t = np.sort(random.uniform(0, 1, 40))
    return low + (high - low) * t, np.sin(9 * t) + 0.05 * random.standard_normal(40)


def lower_bound(x, y, loss, lasso, ridge, values):
    """The minimum by HiGHS in Chebyshev's basis, with the ridge replaced by its tangent at
    `values`. No objective is below that, and the minimum's equals it."""
    (name, above, below), size, count = loss, len(values), len(x)
    basis = [Chebyshev.basis(k, [x.min(), x.max()]) for k in range(size)]
    design = np.column_stack([term(x) for term in basis])
    raw = np.zeros((size, size))
    for k, term in enumerate(basis):
        raw[: k + 1, k] = term.convert(kind=Polynomial).coef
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
    lowest = lower_bound(x, y, loss, strength * ratio, strength * (1 - ratio), values)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(lowest, rel=1e-5)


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
