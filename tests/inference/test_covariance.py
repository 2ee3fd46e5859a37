"""Errors, intervals, p-values and bands, against R and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.support.fits import errors, fit, with_intercept
from tests.support.textbook import WEIGHTS, X, Y, regression


def column(reply, key):
    return [parameter[key] for parameter in reply["parameters"].values()]


def test_errors_and_p_values_are_those_of_rs_lm(client):
    reply = fit(client, X, Y, weights=WEIGHTS)
    assert_allclose(errors(reply), [0.6176672325, 0.07087460857], 1e-9)
    assert_allclose(column(reply, "p_value"), [0.1030201946, 2.260112233e-12], 1e-8)


@pytest.mark.parametrize(
    ("loss", "values", "from_r"),
    [
        ("huber", [1.01015694, 2.010189939], [0.2166540712, 0.02544473025]),
        ("bisquare", [0.9948715161, 2.006000111], [0.1978322521, 0.0232342197]),
        ({"type": "quantile", "tau": 0.3}, [0.8, 2.0], [0.3381504514, 0.04298672966]),
    ],
)
def test_other_losses_have_the_errors_of_rs_rlm_and_rq(client, loss, values, from_r):
    """From `summary(rlm(y ~ x, acc = 1e-13))` and `summary(rq(y ~ x, 0.3), se = "ker")`."""
    reply = fit(client, X, Y, loss=loss)
    assert_allclose(reply["coefficients"], values, 1e-7)
    assert_allclose(errors(reply), from_r, 1e-6)


@pytest.mark.parametrize("confidence", [0.5, 0.99])
@pytest.mark.parametrize("is_noise_known", [False, True])
def test_covariance_intervals_and_bands(client, confidence, is_noise_known):
    found, new = regression(with_intercept(X), Y, WEIGHTS), np.array([1.0, 6.5])
    if is_noise_known:
        noise, new_noise = {"sigma": WEIGHTS**-0.5}, {"sigma": [0.5]}
        variance, law = 1, stats.norm()
    else:
        noise, new_noise = {"weights": WEIGHTS}, {"weights": [4]}
        variance, law = found.variance, stats.t(12)
    asked = {"include": ["covariance"], "predict": {"x": [6.5], **new_noise}}
    reply = fit(client, X, Y, confidence=confidence, **noise, **asked)

    covariance, critical = variance * found.inverse, np.array(law.interval(confidence))
    deviations = np.sqrt(np.diag(covariance))
    intervals = found.values[:, None] + np.outer(deviations, critical)
    assert_allclose(reply["covariance"], covariance, 1e-10)
    assert_allclose(column(reply, "interval"), intervals, 1e-9)
    assert_allclose(column(reply, "p_value"), 2 * law.sf(found.values / deviations), 1e-8)
    assert_allclose(reply["predictions"]["y"], [new @ found.values], 1e-12)
    for band, own in (("confidence", 0), ("prediction", variance / 4)):
        expected = new @ found.values + critical * np.sqrt(new @ covariance @ new + own)
        assert_allclose(reply["predictions"][band], [expected], 1e-10)


def test_walds_interval_of_a_positive_scale_is_even_in_its_logarithm(client):
    y = 8 * X / (3 + X) + 0.2 * np.cos(2 * X)
    reply = fit(client, X, y, model="michaelis_menten", intervals="wald")
    vmax, km = reply["coefficients"]
    jacobian = np.column_stack([X / (km + X), -vmax * X / (km + X) ** 2])
    tangent = regression(jacobian, y - vmax * X / (km + X), np.ones(14))
    deviations = np.sqrt(tangent.variance * np.diag(tangent.inverse))
    assert_allclose(errors(reply), deviations, 1e-8)
    margins = np.array(stats.t(12).interval(0.95)) * deviations[1]
    assert_allclose(reply["parameters"]["km"]["interval"], km * np.exp(margins / km), 1e-8)
    assert reply["parameters"]["km"]["p_value"] is None


@pytest.mark.parametrize("options", [{"loss": "linf"}, {"penalty": {"type": "ridge", "lambda": 1}}])
def test_a_fit_without_errors_has_no_intervals_or_bands(client, options):
    reply = fit(client, X, Y, include=["covariance"], predict={"x": [3]}, **options)
    assert errors(reply) == column(reply, "interval") == column(reply, "p_value") == [None] * 2
    assert reply["covariance"] == [[None] * 2] * 2
    assert reply["predictions"]["confidence"] is reply["predictions"]["prediction"] is None


def test_only_the_median_among_quantiles_has_a_prediction_band(client):
    loss = {"type": "quantile", "tau": 0.3}
    bands = fit(client, X, Y, loss=loss, predict={"x": [3]})["predictions"]
    assert bands["confidence"] and bands["prediction"] is None


def test_a_medians_prediction_band_takes_the_quartiles_for_noise_in_any_unit_of_weight(client):
    reply = fit(client, X, Y, loss="l1", weights=np.full(14, 9), predict={"x": [3], "weights": [9]})
    noise = stats.iqr(Y - with_intercept(X) @ reply["coefficients"]) / 1.34
    curve, reading = (np.ptp(reply["predictions"][key]) / 2 for key in ("confidence", "prediction"))
    assert reading == pytest.approx(np.hypot(curve, stats.t.ppf(0.975, 12) * noise), rel=1e-9)
