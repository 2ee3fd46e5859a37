"""Derived quantities, against closed forms and models that have them as parameters."""

import numpy as np
import pytest
from scipy import stats

from tests.support.fits import answer, fit, polynomial, refusal, with_intercept

X = np.linspace(0, 8, 12)
NOISE = np.random.default_rng(0).standard_normal(12)
DECAY = 10 * np.exp(-0.4 * X) + 1 + 0.6 * NOISE


@pytest.mark.parametrize(
    ("formula", "model"),
    [
        ("log(2)/k", "a*exp(-log(2)*x/q)+c"),
        ("a/k", "q*k*exp(-k*x)+c"),
        ("a*exp(-9*k)+c", "a*(exp(-k*x)-exp(-9*k))+q"),
    ],
)
def test_it_is_what_it_would_be_as_a_parameter(client, formula, model):
    found = fit(
        client, X, DECAY, model="a*exp(-k*x)+c", derived={"q": formula}, intervals="profile"
    )
    expected = fit(client, X, DECAY, model=model, intervals="profile")["parameters"]["q"]
    for key in ("value", "standard_error", "interval"):
        np.testing.assert_allclose(found["derived"]["q"][key], expected[key], 1e-5)


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_lines_root_has_fiellers_interval(client, origin):
    y, design = 0.6 * X - 4 + NOISE, with_intercept(X)
    values, (squares,), *_ = np.linalg.lstsq(design, y)
    margin = np.linalg.inv(design.T @ design) * squares / 10 * stats.f.ppf(0.95, 1, 10)
    form = np.outer(values, values) - margin
    expected = np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]]))
    for kind, tolerance in (("profile", 1e-3 if origin else 1e-6), ("auto", 0.02)):
        reply = fit(client, origin + X, y, derived={"root": "-intercept/x"}, intervals=kind)
        found = np.subtract(reply["derived"]["root"]["interval"], origin)
        np.testing.assert_allclose(found, expected, atol=tolerance * np.ptp(expected))


def test_a_ratio_to_a_doubtful_slope_is_open(client):
    found = fit(client, X, 5 + 0.02 * X + NOISE, derived={"root": "-intercept/x"})
    assert None in found["derived"]["root"]["interval"]


def test_a_square_stops_at_zero(client):
    reply = fit(client, X, NOISE, derived={"square": "(x)^2"})
    high = max(np.square(reply["parameters"]["x"]["interval"]))
    assert reply["derived"]["square"]["interval"][0] == 0
    assert 0 < reply["derived"]["square"]["interval"][1] <= high * 1.01


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"standard_errors": "ar1"}])
def test_a_polynomials_names_and_earlier_quantities(client, options):
    derived = {"at_2": "intercept + 2*x + 4*`x^2`", "twice": "2*at_2"}
    reply = fit(
        client, X, DECAY, model=polynomial(2), derived=derived, predict={"x": [2]}, **options
    )
    band = reply["predictions"]["confidence"][0]
    np.testing.assert_allclose(reply["derived"]["at_2"]["interval"], band, 1e-10)
    np.testing.assert_allclose(reply["derived"]["twice"]["interval"], np.multiply(band, 2), 1e-10)


def test_what_has_no_error_or_no_value(client):
    derived = {"product": "a*b", "sum": "a+b", "held": "2*c", "undefined": "log(-1-a*a)"}
    found = fit(
        client, X, 2 * X + NOISE, model="a*b*x+c", parameters={"c": {"fixed": 1}}, derived=derived
    )["derived"]
    slope = fit(client, X, 2 * X + NOISE, parameters={"intercept": {"fixed": 1}})["parameters"]["x"]
    np.testing.assert_allclose(found["product"]["standard_error"], slope["standard_error"], 1e-7)
    np.testing.assert_allclose(found["product"]["interval"], slope["interval"], 1e-4)
    nothing = {"standard_error": None, "interval": None, "p_value": None}
    assert found["sum"].items() >= nothing.items()
    assert found["held"] == {"value": 2, **nothing}
    assert found["undefined"] == {"value": None, **nothing}
    penalised = fit(client, X, DECAY, penalty="ridge", derived={"same": "x"})
    assert penalised["derived"]["same"] == {"value": penalised["coefficients"][1], **nothing}


def test_a_candidate_without_the_name_fails_alone(client):
    candidates = [{"model": "linear"}, {"model": "exponential"}]
    reply = answer(
        client, "/v1/compare", x=X, y=DECAY, candidates=candidates, derived={"tau": "-1/b"}
    )
    assert [entry["candidate"] for entry in reply["failed"]] == [0]
    best = reply["ranking"][0]["fit"]
    assert best["derived"]["tau"]["value"] == -1 / best["parameters"]["b"]["value"]


@pytest.mark.parametrize(
    ("derived", "words"),
    [
        ({"q": "2*rate"}, '"rate"'),
        ({"q": "2*(x"}, 'derived "q"'),
        ({"x": "2"}, "another name"),
        ({"q": "-x/(2*x^2)"}, "`x^2`"),
        ({"q": "x²"}, "`x^2`"),
        ({"q": "+".join(["x"] * 2000)}, "FITD_MAX_FORMULA_LENGTH"),
    ],
)
def test_refusals_of_a_fit_and_of_a_whole_batch(client, derived, words):
    options = {"x": X, "model": polynomial(2), "derived": derived}
    assert words in refusal(client, y=DECAY, **options)
    assert words in refusal(client, "/v1/fit/batch", datasets=[{"y": DECAY}] * 2, **options)


def test_noisy_ec90s_are_what_they_would_be_as_parameters(client):
    """Their first steps overshoot, into refits that must not lead the next ones astray."""
    doses = np.geomspace(0.3, 300, 8).repeat(3)
    y = 5 + 100 / (1 + (10 / doses) ** 1.2) + 9.7 * np.random.default_rng(1).normal(size=(60, 24))
    request = {"x": doses, "datasets": [{"y": own} for own in y], "intervals": "profile"}
    derived, direct = (
        answer(client, "/v1/fit/batch", **request, **options)["results"]
        for options in (
            {"model": "four_pl", "derived": {"q": "ec50*9^(1/hill)"}},
            {"model": "bottom+(top-bottom)/(1+(q/x)^hill/9)", "parameters": {"hill": {"start": 1}}},
        )
    )
    found = [own["fit"]["derived"]["q"]["interval"][0] for own in derived]
    expected = [own["fit"]["parameters"]["q"]["interval"][0] for own in direct]
    np.testing.assert_allclose(found, expected, 1e-4)
