"""What a fit says when it has not converged is true, and the remedy that it names works."""

import re

import numpy as np
import pytest

from fitd.estimation.curves.search import Search
from tests.support.fits import codes, fit, formula, post, refusal, starts

X = np.arange(9.0)
Y = np.array([4.85, 3.677, 2.584, 1.768, 1.441, 1.276, 0.8528, 0.4831, 0.3652])
DECAY = formula("a*exp(-b*x)")


@pytest.mark.parametrize(
    ("method", "advised"),
    [("auto", False), ("levenberg_marquardt", False), ("gradient_descent", True)],
)
def test_auto_is_advised_only_where_it_is_another_method(client, method, advised):
    limited = {"type": method, "max_iterations": 1}
    reply = fit(client, X, Y, model=DECAY, method=limited, parameters=starts(a=1, b=2))
    assert codes(reply)[0] == "not_converged"
    assert ("use auto" in reply["warnings"][0]["message"]) == advised


@pytest.mark.parametrize("limit", [1, 500])
def test_only_a_converged_fit_vouches_for_its_fitted_values(client, limit):
    reply = fit(
        client,
        X,
        Y,
        model=formula("a*exp(-b*(x-c))"),
        method={"type": "auto", "max_iterations": limit},
        parameters=starts(a=1, b=2, c=1),
    )
    message = reply["warnings"][codes(reply).index("rank_deficient")]["message"]
    assert reply["converged"] == ("still right" in message) == (limit > 1)


def test_a_search_that_the_time_limit_cut_short_has_not_converged(client, monkeypatch):
    run = Search.run

    def search_until_the_deadline(search, stack):
        found, deadline = run(search, stack), search.control.deadline
        deadline.cancel()
        deadline.flag[0] = False  # As before the timer fires: the last solver sees nothing.
        return found

    monkeypatch.setattr(Search, "run", search_until_the_deadline)
    reply = fit(client, X, Y, model=DECAY)
    assert (reply["converged"], reply["stop_reason"]) == (False, "time_limit")
    assert codes(reply) == ["not_converged"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": {"type": "ridge", "lambda": 30}, "weights": 1 + X},
        {"model": DECAY},
        {"model": DECAY, "parameters": starts(a=1, b=2)},
        {"model": DECAY, "parameters": starts(a=1, b=-0.2)},
        {"model": "exponential"},
    ],
)
def test_the_rate_that_a_divergence_names_converges(client, options):
    method = {"type": "gradient_descent", "learning_rate": 0.5, "tolerance": 1e-7}
    detail = refusal(client, x=X, y=Y, method=method, **options)
    method["learning_rate"] = float(re.search(r"converges at (\S+)\. ", detail)[1])
    reply = fit(client, X, Y, method=method, **options)
    assert reply["converged"]
    assert reply["objective"] == pytest.approx(fit(client, X, Y, **options)["objective"], rel=1e-5)


def test_no_rate_is_named_where_none_converges(client):
    method = {"type": "gradient_descent", "learning_rate": 0.5}
    detail = refusal(client, x=X + 2020, y=Y, method=method)
    assert "does not converge" in detail
    assert "converges at" not in detail


def test_a_curve_that_loses_its_rate_loses_its_random_start_too(client):
    method = {"type": "gradient_descent", "learning_rate": 1, "initial": "random"}
    method["max_iterations"] = 50
    x = np.linspace(1, 10, 20)
    y = 5 * np.exp(-0.5 * x) + 1 + np.random.default_rng(0).normal(0, 0.05, 20)
    error = post(client, "/v1/fit", {"x": x, "y": y, "model": "gaussian", "method": method}).json()
    assert 'Leave it out together with "initial"' in error["detail"]
    patched = method | error["remedy"]["method"]
    method = {key: value for key, value in patched.items() if value is not None}
    assert fit(client, x, y, model="gaussian", method=method)["method"] == "gradient_descent"


@pytest.mark.parametrize("rate", [1e-15, 1e-3])
def test_a_descent_that_only_falls_is_not_said_to_diverge(client, rate):
    x = np.linspace(0.1, 10, 20)
    method = {"type": "gradient_descent", "learning_rate": rate, "tolerance": 0}
    options = {"model": "gompertz", "method": {**method, "max_iterations": 200}}
    # The best fit lies at infinity, where no rate would be stable.
    reply = fit(client, x, 1 + np.exp(-x / 3), parameters=starts(a=3, k=-0.1, x0=5), **options)
    assert reply["stop_reason"] == "iteration_limit"


def test_descent_with_a_rate_starts_a_curve_at_a_guess_and_never_blames_the_data(client):
    y = 2 * np.exp(-((X - 4) ** 2) / 4) + 0.02 * (-1) ** X
    method = {"type": "gradient_descent", "learning_rate": 0.05}
    peak = formula("a*exp(-(x-4)^2/4)*tanh(b*x)")
    reply = fit(client, X, y, model="gaussian", method=method)
    assert (reply["converged"], codes(reply)) == (True, [])
    assert reply["objective"] == pytest.approx(fit(client, X, y, model="gaussian")["objective"])
    stuck = fit(client, X, y, model=peak, method={**method, "initial": "zeros"})
    assert (stuck["stop_reason"], codes(stuck)) == ("stalled", ["not_converged"])
