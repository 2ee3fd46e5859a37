"""Best fits at a kink, a step or the edge of a formula's domain; and rows outside that domain."""

import numpy as np
import pytest
from scipy.optimize import minimize

from tests.support.fits import codes, errors, evaluate, fit, refusal, starts

X = np.arange(11.0)
#: Formulas whose true boundary lies on a row, where the best fit often stays.
ON_A_ROW = [
    ("a+b*minimum(x,k)", {"a": 1, "b": 1, "k": 5}),
    ("minimum(a+b*x,c)", {"a": 1, "b": 1, "c": 6}),
    ("where(x<=k,a+b*(x-k),a+d*(x-k))", {"a": 4, "b": 1, "d": -1, "k": 4}),
    ("a+b*x+c*abs(x-k1)+d*abs(x-k2)", {"a": 1, "b": 1, "c": -1, "d": 1, "k1": 3, "k2": 7}),
    ("k*(1-(x/a)**b)**c", {"a": 10, "b": 1.1, "c": 1.6, "k": 5}),
    ("a*sqrt(x-c)+b", {"a": 2, "b": 1, "c": 0}),
    ("a*x+sqrt(b)*x**2", {"a": 1, "b": 0}),
]


@pytest.mark.parametrize(("text", "truth"), ON_A_ROW)
@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_a_fit_on_a_boundary_has_converged_to_a_minimum(client, text, truth, loss):
    for seed in range(6):
        y = evaluate(text, x=X, **truth) + 0.1 * np.random.default_rng(seed).standard_normal(11)
        reply = fit(client, X, y, model=text, loss=loss)
        assert reply["converged"]
        assert "poorly_determined" not in codes(reply)

        def cost(values, y=y):
            with np.errstate(invalid="ignore"):
                residuals = y - evaluate(text, x=X, **dict(zip(truth, values, strict=True)))
            return np.nan_to_num(np.sum(np.abs(residuals) ** int(loss[1])), nan=1e9)

        nearby = minimize(
            cost, reply["coefficients"], method="Nelder-Mead", options={"maxfev": 300}
        )
        assert nearby.fun > reply["objective"] * (1 - 1e-6)


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_break_on_a_row_is_the_linear_fit_with_that_break(client, loss):
    y = np.minimum(X, 5) + np.array([0, -1, 1, 0, -1, 5, 2, 1, -1, -2, -1]) / 20
    line = fit(client, np.minimum(X, 5), y, loss=loss)
    reply = fit(client, X, y, model="a+b*min(x,k)", loss=loss)
    assert reply["converged"]
    assert reply["coefficients"][2] == 5
    if loss == "huber":  # Its scale depends on the number of parameters.
        line = fit(
            client, np.minimum(X, 5), y, loss={"type": loss, "scale": reply["statistics"]["scale"]}
        )
    assert reply["coefficients"][:2] == pytest.approx(line["coefficients"], rel=1e-6)


@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize("parameters", [{}, starts(k=0.1)])
def test_a_step_lies_in_the_middle_of_the_best_gap(client, rows, parameters):
    random = np.random.default_rng(rows)
    x = np.sort(random.random(rows))
    y = 2 * (x > 0.6) + random.standard_normal(rows)
    counts, sums = np.arange(1, rows), np.cumsum(y - y.mean())[:-1]
    last = np.argmax(sums**2 / (counts * (rows - counts)))
    reply = fit(client, x, y, model="where(x < k, a, b)", parameters=parameters)
    wanted = [y[: last + 1].mean(), y[last + 1 :].mean(), x[last : last + 2].mean()]
    assert reply["coefficients"] == pytest.approx(wanted, rel=1e-9)
    assert (reply["converged"], codes(reply), errors(reply)[2]) == (True, [], None)
    assert reply["statistics"]["degrees_of_freedom"] == rows - 3


@pytest.mark.parametrize("text", ["where(x < k, a*x, 0)", "a*min(x, k)"])
def test_a_break_beyond_the_data_is_doubted(client, text):
    assert "rank_deficient" in codes(fit(client, X, 2 * X + X**2 / 100, model=text))


def test_readings_are_read_off_a_curve_with_a_flat_stretch_and_a_step(client):
    y = 1 + np.maximum(X - 2.5, 0) + 3 * (X > 6.5)
    readings = {"y": [1.0001, 4, 6.5, 9]}
    text = "a + b*max(x-k, 0) + where(x < 6.5, 0, c)"
    found = fit(client, X, y, model=text, predict=readings)["predictions"]
    assert found["status"] == ["inside", "inside", "unreachable", "inside"]
    assert np.concatenate(found["x"]) == pytest.approx([2.5001, 5.5, 7.5])


def test_the_domain_holds_on_the_rows_that_a_sample_leaves_out(client):
    x = np.linspace(0, 1, 20_000)
    y = np.sqrt(np.maximum(x - 0.01, 0))
    reply = fit(client, x, y, model="a*sqrt(x-c)")
    assert reply["converged"]
    assert reply["coefficients"] == pytest.approx([np.sqrt(x) @ y / x.sum(), 0])


@pytest.mark.parametrize(
    ("x", "text", "parameters", "place"),
    [
        ([10, 8, 6, 4, 2, 0], "a*log(b*x)", {}, "x[5]"),
        ([10, 8, 6, 4, 2, 0], "a*log(b*x)", starts(b=-1), "x[5]"),
        ([10, 8, -6, 4, 2, 1], "a*log(b*x)", {}, "x[2]"),
        (
            [10, 8, 6, 4, 2, 1],
            "a*log(x-b)",
            starts(b=3),
            "x[4] makes the curve overflow or leave its domain at the start",
        ),
        ({"u": [1, 2, 3, 4, 5, 6], "v": [3, 2, 1, 0, 1, 2]}, "a*u+log(b*v)", {}, 'x["v"][3]'),
    ],
)
def test_a_refusal_names_the_value_that_no_parameters_mend(client, x, text, parameters, place):
    assert place in refusal(client, x=x, y=[6, 5, 4, 3, 2, 1], model=text, parameters=parameters)
